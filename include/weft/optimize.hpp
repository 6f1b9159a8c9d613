// The functions that optimise a graph with the standard passes. They are compiled into `weft::weft`, so a host that
// uses only this header need not compile any op or pass.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/exec/verification.hpp"
#include "weft/io/model.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::inline v1 {

/// Returns a new context with the standard ops and passes. A host may register more ops and passes in it.
std::unique_ptr<Context> standard_context();

/// Rewrites `graph` with the standard pipeline for `options.contract.mode`, and returns a report. If `passes` is not
/// empty, only the named passes run, and they make every legal rewrite without asking the cost model. If `options` has
/// no evaluator, constants are folded with the reference kernels. The failures are those of `Pipeline::of` and
/// `Pipeline::run`.
///
/// Under `options.keeps_recipe`, a frozen graph gets its recipe for `refreeze` among its attachments.
Result<Report> optimize(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});

/// Rewrites `graph` as `optimize` does, and checks the rewrites as `run_verified` does.
Result<Verification> optimize_verified(Graph& graph, Options options = {}, const std::vector<std::string>& passes = {});

/// Gives a frozen graph the weights of `checkpoint`, by rebuilding the graph that was frozen and optimising it again as
/// before. Any other edit that was made to the frozen graph is lost. Handles on `graph` become invalid.
///
/// `checkpoint` holds each parameter and persistent buffer under its name, with the model's dtype and sizes, in host
/// memory whatever the model's device. One name suffices for tied weights. A weight that is not folded shares the
/// checkpoint's memory, unless the model stores that weight in another layout than the row-major one.
///
/// The passes and their options come from the recipe. Only `evaluator`, `observers`, `lists_parallel_work` and `target`
/// are read from `options`. A target replaces the recorded one, and is required if the graph was frozen for a host's.
///
/// Fails if `graph` has no recipe, or if a tensor is missing, unexpected or of the wrong type. `graph` is unchanged
/// after any failure.
Result<Report> refreeze(Graph& graph, const StoredTensors& checkpoint, const Options& options = {});

/// Returns `standard_pipeline(mode)` from the compiled library, for a host that wants to add passes. Include
/// "weft/pass/pipeline.hpp" to use the result. Like any `Pipeline`, the result folds constants only if its options have
/// an evaluator, such as `reference_evaluator()`.
Pipeline compiled_pipeline(Mode mode);

}  // namespace weft::inline v1
