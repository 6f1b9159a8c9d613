// The functions that optimise a graph with the standard passes. They are compiled into `weft::weft`, so a host that
// uses only this header need not compile any op or pass.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/exec/verification.hpp"
#include "weft/io/model.hpp"

namespace weft::inline v1 {

/// Returns a new context with the standard ops and passes. A host may register more ops and passes in it.
std::unique_ptr<Context> standard_context();

/// Rewrites `graph` with the standard pipeline for `options.contract.mode`, and returns a report. If `passes` is not
/// empty, only the named passes run, and they make every legal rewrite without asking the cost model. If `options` has
/// no evaluator, constants are folded with the reference kernels. The failures are those of `Pipeline::of` and
/// `Pipeline::run`.
Result<Report> optimize(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});

/// Rewrites `graph` as `optimize` does, and checks the rewrites as `run_verified` does.
Result<Verification> optimize_verified(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});

/// Returns `standard_pipeline(mode)` from the compiled library, for a host that wants to add passes. Include
/// "weft/pass/pipeline.hpp" to use the result. Like any `Pipeline`, the result folds constants only if its options have
/// an evaluator, such as `reference_evaluator()`.
Pipeline compiled_pipeline(Mode mode);

}  // namespace weft::inline v1
