// The main job behind a few calls. It is compiled into `weft::weft`, so a host need not compile any op or pass.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/exec/verification.hpp"
#include "weft/io/model.hpp"

namespace weft::inline v1 {

/// A context with the standard ops and passes. A host may add its own.
std::unique_ptr<Context> standard_context();

/// Runs the standard pipeline for the contract's mode or, if `passes` are named, just those, wherever they are legal.
/// Unless `options` has an evaluator, constants are folded by the reference kernels.
Result<Report> optimize(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});
/// The same, checked as `run_verified` does it.
Result<Verification> optimize_verified(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});

/// `standard_pipeline`, for a host that adds passes to it. To use it, include "weft/pass/pipeline.hpp".
/// As any `Pipeline`, it folds constants only if the options have an evaluator, such as `reference_evaluator()`.
Pipeline compiled_pipeline(Mode mode);

}  // namespace weft::inline v1
