#include "weft/optimize.hpp"

#include "refreeze/outcomes.hpp"
#include "refreeze/recipe.hpp"
#include "support/memory.hpp"
#include "weft/exec/executor.hpp"
#include "weft/ops/standard.hpp"
#include "weft/passes/standard.hpp"

namespace weft::inline v1 {
namespace {

Result<Verification> run_standard(Graph& graph, Options options, const std::vector<std::string>& passes,
                                  bool verifies) {
  if (!options.evaluator) options.evaluator = &reference_evaluator();
  WEFT_ASSIGN(const Pipeline pipeline,
              passes.empty() ? standard_pipeline(options.contract.mode) : Pipeline::of(graph.context(), passes));
  std::string target = options.target ? "" : "torch-cpu";
  if (const StandardTargetArguments* standard = options.target ? options.target->standard_arguments() : nullptr) {
    target = standard->name;
    options.cost_model = standard->constants;
  }
  return detail::run_with_recipe(pipeline, graph, {passes, std::move(target), std::move(options)}, verifies);
}

/// Returns the options of a recorded run, completed by those of the caller.
Result<Options> options_to_repeat(const detail::Run& run, const Options& given) {
  Options options = run.options;
  options.evaluator = given.evaluator;
  options.observers = given.observers;
  options.lists_parallel_work = given.lists_parallel_work;
  const Result<std::shared_ptr<const Target>> target =
      given.target ? given.target : standard_target(run.target, options.cost_model);
  if (!target) return invalid("the model was optimised for a host's own target, so the options must give a target");
  options.target = *target;
  return options;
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
  WEFT_ASSIGN(Verification outcome, run_standard(graph, std::move(options), passes, false));
  return std::move(outcome.report);
}

Result<Verification> optimize_verified(Graph& graph, Options options, const std::vector<std::string>& passes) {
  return run_standard(graph, std::move(options), passes, true);
}

Result<Report> refreeze(Graph& graph, const StoredTensors& checkpoint, const Options& options) {
  return detail::guarded([&]() -> Result<Report> {
    WEFT_ASSIGN(detail::Thawed thawed, detail::thaw(graph, checkpoint));
    Report whole;
    for (const detail::Run& run : thawed.runs) {
      WEFT_ASSIGN(Options repeated, options_to_repeat(run, options));
      WEFT_ASSIGN(Report report, optimize(thawed.graph, std::move(repeated), run.passes));
      detail::append_report(whole, std::move(report));
    }
    graph = std::move(thawed.graph);
    return whole;
  });
}

}  // namespace weft::inline v1
