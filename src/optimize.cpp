#include "weft/optimize.hpp"

#include "support/memory.hpp"
#include "weft/exec/executor.hpp"
#include "weft/ops/standard.hpp"
#include "weft/passes/standard.hpp"

namespace weft::inline v1 {
namespace {

Result<Pipeline> prepare_pipeline(const Graph& graph, Options& options, const std::vector<std::string>& passes) {
  if (!options.evaluator) options.evaluator = &reference_evaluator();
  if (passes.empty()) return standard_pipeline(options.contract.mode);
  return Pipeline::of(graph.context(), passes);
}

}  // namespace

std::unique_ptr<Context> standard_context() {
  auto context = std::make_unique<Context>();
  // Registration fails only if a name is already taken, which cannot happen in a new context.
  const bool filled = register_standard_ops(*context) && register_standard_passes(*context);
  return filled ? std::move(context) : nullptr;
}

Pipeline compiled_pipeline(Mode mode) { return standard_pipeline(mode); }

Result<Report> optimize(Graph& graph, Options options, const std::vector<std::string>& passes) {
  WEFT_ASSIGN(const Pipeline pipeline, prepare_pipeline(graph, options, passes));
  return detail::guarded([&] { return pipeline.run(graph, std::move(options)); });
}

Result<Verification> optimize_verified(Graph& graph, Options options, const std::vector<std::string>& passes) {
  WEFT_ASSIGN(const Pipeline pipeline, prepare_pipeline(graph, options, passes));
  return run_verified(pipeline, graph, std::move(options));
}

}  // namespace weft::inline v1
