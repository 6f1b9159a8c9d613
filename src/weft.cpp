#include "weft/weft.hpp"

#include "weft/exec/executor.hpp"
#include "weft/ops/standard.hpp"
#include "weft/passes/standard.hpp"

namespace weft::inline v1 {

std::unique_ptr<Context> standard_context() {
  auto context = std::make_unique<Context>();
  // These fail only on a name that is taken, and the context is new.
  const bool filled = register_standard_ops(*context) && register_standard_passes(*context);
  return filled ? std::move(context) : nullptr;
}

Result<Report> optimize(Graph& graph, Options options, const std::vector<std::string>& passes) {
  if (!options.evaluator) options.evaluator = &reference_evaluator();
  if (passes.empty()) return standard_pipeline(options.contract.mode).run(graph, options);
  WEFT_ASSIGN(const Pipeline pipeline, Pipeline::of(graph.context(), passes));
  return pipeline.run(graph, std::move(options));
}

}  // namespace weft::inline v1
