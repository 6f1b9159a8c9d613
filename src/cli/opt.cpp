// The command `opt`.
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "io/file.hpp"
#include "weft/analysis/summary.hpp"
#include "weft/analysis/weights.hpp"
#include "weft/detail/pass/priced_sizes.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/config.hpp"
#include "weft/optimize.hpp"
#include "weft/pass/explain.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::cli {
namespace {

/// Returns the name of the target. Without `--target`, the target is PyTorch if the output is an archive and weft
/// otherwise, on the device that the model is on.
std::string target_name(const Graph& graph, const OptArguments& arguments) {
  if (!arguments.target.empty()) return arguments.target;
  const auto on_gpu = [](Value input) { return input.is_tensor() && input.meta().device.name.starts_with("cuda"); };
  return std::string(arguments.output.ends_with(".pt2") ? "torch-" : "") +
         (std::ranges::any_of(graph.inputs(), on_gpu) ? "cuda" : "cpu");
}

Result<std::shared_ptr<const Target>> target_for(const Tool& tool, const std::string& name,
                                                 const CostConstants& constants) {
  if (!tool.targets.contains(name)) return standard_target(name, constants);
  if (!constants.empty()) return invalid("\"cost_model\" applies only to a standard target, and {} is not one", name);
  return tool.targets.at(name);
}

bool lacks_data(Value input) { return input.input()->kind != InputKind::user && !input.input()->data; }

Result<Pipeline> pipeline_for(const Context& context, const Tool& tool, const OptArguments& arguments, Mode mode) {
  if (!arguments.passes.empty()) return Pipeline::of(context, arguments.passes);
  Pipeline pipeline = compiled_pipeline(mode);
  if (tool.adjust_pipeline) tool.adjust_pipeline(pipeline);
  return pipeline;
}

/// Runs the pipeline. Unless `verifies` is set, only the `report` of the result is filled in.
Result<Verification> rewrite(const Pipeline& pipeline, Graph& graph, const Options& options, bool verifies) {
  if (verifies) return run_verified(pipeline, graph, options);
  WEFT_ASSIGN(Report report, pipeline.run(graph, options));
  if (const Status sound = verify(graph); !sound) return sound.error().at("a pass left the graph malformed");
  return Verification{.report = std::move(report)};
}

/// Tries to write the reproducer of a failed verification, and returns an error that describes the failure and says
/// whether the reproducer was written.
Error describe_failure(const Verification& outcome, const OptArguments& arguments, const std::string& target) {
  const auto& [number, remark, reproducer] = *outcome.culprit;
  const std::string path = arguments.output + ".reproducer.weft";
  Status saved = check_distinct(path, {arguments.model, arguments.config});
  constexpr std::size_t max_bytes = std::size_t{32} << 20;
  if (const std::size_t bytes = summarize(reproducer).weight_bytes;
      saved && pass_helpers::stored_bytes(reproducer) > max_bytes)
    saved = invalid(
        "its weights would take {} MiB; set max_rewrites to {} in a config to see the model just before the fault",
        bytes >> 20, number - 1);
  if (saved) saved = save_model(reproducer, path);
  return invalid(
      "{}: verification failed at rewrite {}, in the pass {}{}: {} {}, and then {}. No model was written. {}",
      arguments.model, number, remark.pass, remark.location.empty() ? "" : " at " + to_string(remark.location[0]),
      remark.subject, remark.message, outcome.reason,
      saved ? fmt::format("{} fails too, with the same options and --target {}", path, target)
            : "No reproducer was written either: " + saved.error().message);
}

void print_summary(const Report& report, const Summary& before, const Summary& after) {
  std::vector<std::string> fired;
  for (const auto& [pass, count] : report.counters) {
    if (count > 0) fired.push_back(fmt::format("{} {}", pass, count));
  }
  fmt::print("{} nodes became {}; rewrites: {}\n\n", before.nodes, after.nodes,
             fired.empty() ? "none" : detail::join(fired));
  const std::pair<const char*, std::size_t Summary::*> rows[] = {{"nodes", &Summary::nodes},
                                                                 {"GEMMs", &Summary::gemms},
                                                                 {"copies", &Summary::copies},
                                                                 {"weight bytes", &Summary::weight_bytes}};
  fmt::print("{:<12} {:>15} {:>15}\n", "", "before", "after");
  for (const auto& [name, figure] : rows)
    fmt::print("{:<12} {:>15} {:>15}\n", name, fmt::group_digits(before.*figure), fmt::group_digits(after.*figure));
}

}  // namespace

Result<Options> configured(const Context& context, const std::string& path, Options options) {
  if (path.empty()) return options;
  WEFT_ASSIGN(const Bytes text, detail::map_file(path));
  std::vector<std::string> notes;
  Result<Options> parsed = parse_config(context, text.text(), std::move(options), &notes);
  if (parsed) warn(path, notes);
  return parsed ? parsed : parsed.error().at(path);
}

Result<int> opt(const Context& context, const Tool& tool, const OptArguments& arguments) {
  WEFT_TRY(check_distinct(arguments.report, {arguments.model, arguments.output, arguments.config}));
  Options options;
  options.contract.mode = arguments.training ? Mode::training : arguments.freeze ? Mode::frozen : Mode::inference;
  WEFT_ASSIGN(options, configured(context, arguments.config, options));

  std::optional<Progress> progress(std::in_place);
  progress->begin("reading the model");
  WEFT_ASSIGN(Graph graph, load(context, arguments.model, [&] { progress.emplace(); }));
  if (options.contract.mode == Mode::frozen && arguments.output.ends_with(".pt2") &&
      std::ranges::any_of(graph.inputs(), lacks_data)) {
    // Fusions of a frozen graph assume that their stacked weights get folded. Weights without data cannot be folded, so
    // PyTorch would stack them again in every call.
    progress.emplace();
    warn(arguments.model, {"weights without data cannot be frozen, so the model is optimised without freezing"});
    options.contract.mode = Mode::inference;
  }
  WEFT_ASSIGN(const Pipeline pipeline, pipeline_for(context, tool, arguments, options.contract.mode));
  ThreadPool threads(arguments.threads);
  options.verify.parallel = &threads;
  const std::unique_ptr<Evaluator> evaluator = threaded_evaluator(threads);
  options.evaluator = evaluator.get();
  options.observers.push_back(&*progress);
  options.lists_parallel_work = arguments.explain;
  const std::string target = target_name(graph, arguments);
  WEFT_ASSIGN(options.target, target_for(tool, target, options.cost_model));
  if (const auto served = detail::served_values(graph, options); !served) return served.error().at(arguments.config);

  const Summary before = summarize(graph);
  const Result<Verification> outcome = rewrite(pipeline, graph, options, arguments.verify);
  if (!outcome) return outcome.error().at(arguments.model);
  if (outcome->culprit) return describe_failure(*outcome, arguments, target);

  // The report is written before the model but published after it, so that a failure to write either file leaves
  // neither.
  std::optional<detail::OutputFile> report_file;
  if (!arguments.report.empty()) {
    report_file.emplace(arguments.report)
        .write(arguments.verify ? verification_json(*outcome) : to_json(outcome->report));
    WEFT_TRY(report_file->finish());
  }
  progress->begin("writing the model");
  WEFT_TRY(save_model(graph, arguments.output));
  progress.reset();
  if (report_file) WEFT_TRY(report_file->publish());

  if (arguments.explain) {
    for (const std::string& line : explain(outcome->report)) fmt::print("{}\n", printable(line));
  }
  print_summary(outcome->report, before, summarize(graph));
  if (!arguments.verify) return 0;
  fmt::print("\n{}: {}\n", to_string(outcome->verdict), printable(outcome->reason));
  return outcome->verdict == Verdict::verified ? 0 : inconclusive;
}

}  // namespace weft::cli
