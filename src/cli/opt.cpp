// The command `opt`.
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "io/file.hpp"
#include "io/onnx/onnx.hpp"
#include "refreeze/checkpoint.hpp"
#include "refreeze/outcomes.hpp"
#include "refreeze/recipe.hpp"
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

/// Returns the name of the target. Without `--target`, the target is whatever runs the output's format, on the device
/// that the model is on.
std::string target_name(const Graph& graph, const OptArguments& arguments) {
  if (!arguments.target.empty()) return arguments.target;
  if (arguments.output.ends_with(".onnx")) return "onnxruntime";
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

Result<Pipeline> pipeline_for(const Context& context, const Tool& tool, const detail::Run& run) {
  if (!run.passes.empty()) return Pipeline::of(context, run.passes);
  Pipeline pipeline = compiled_pipeline(run.options.contract.mode);
  if (tool.adjust_pipeline) tool.adjust_pipeline(pipeline);
  return pipeline;
}

Result<StoredTensors> read_weights(const Context& context, const std::string& path) {
  if (!is_model_file(path)) {
    WEFT_ASSIGN(const Bytes file, detail::map_file(path));
    Result<StoredTensors> tensors = read_safetensors(file);
    if (tensors) return tensors;
    if (!file.text().starts_with("PK")) return tensors.error().at(path);
    return unsupported(
        "{}: this looks like a pickle from torch.save, which weft never loads; save the checkpoint with "
        "safetensors.torch.save_model",
        path);
  }
  WEFT_ASSIGN(const Graph model, load_model(context, path));
  if (detail::is_marked_frozen(model))
    return invalid("{}: the model is frozen, and so no longer has its weights", path);
  Result<StoredTensors> weights = detail::checkpoint_of(model);
  return weights ? weights : weights.error().at(path);
}

/// Reads a checkpoint that may be split over several files.
Result<StoredTensors> read_checkpoint(const Context& context, const std::vector<std::string>& paths) {
  StoredTensors checkpoint;
  for (const std::string& path : paths) {
    WEFT_ASSIGN(StoredTensors shard, read_weights(context, path));
    checkpoint.merge(shard);
    if (!shard.empty()) return invalid("{}: an earlier file has {} too", path, detail::quote(shard.begin()->first));
  }
  return checkpoint;
}

/// Gives `graph` new weights. If the graph is frozen, it becomes what it was before, and the result lists the runs that
/// will freeze it again.
Result<std::vector<detail::Run>> load_weights(Graph& graph, const StoredTensors& checkpoint) {
  if (!detail::is_marked_frozen(graph)) {
    WEFT_TRY(detail::replace_weights(graph, checkpoint));
    return std::vector<detail::Run>();
  }
  WEFT_ASSIGN(detail::Thawed thawed, detail::thaw(graph, checkpoint));
  graph = std::move(thawed.graph);
  return std::move(thawed.runs);
}

/// Returns the text of a config, or no data if `path` is empty.
Result<Bytes> read_config(const std::string& path) { return path.empty() ? Bytes() : detail::map_file(path); }

/// Returns `options` with the config `text` applied, and prints the config's warnings under the name `path`.
Result<Options> apply_config(const Context& context, const std::string& path, const Bytes& text, Options options) {
  if (!text) return options;
  std::vector<std::string> notes;
  Result<Options> parsed = parse_config(context, text.text(), std::move(options), &notes);
  if (parsed) warn(path, notes);
  return parsed ? parsed : parsed.error().at(path);
}

/// Lets the command line and its config override what a recipe has recorded.
Status amend_runs(const Context& context, const OptArguments& arguments, const Bytes& config,
                  std::vector<detail::Run>& runs) {
  if (arguments.training) return invalid("{}: the model is frozen, and so cannot be trained", arguments.model);
  if (!arguments.passes.empty()) runs = {{arguments.passes, runs[0].target, runs[0].options}};
  for (detail::Run& run : runs) {
    if (!arguments.target.empty() && arguments.target != run.target) {
      run.target = arguments.target;
      run.options.cost_model.clear();
    }
    if (run.target.empty())
      return invalid("{}: the model was optimised for a host's own target, so --target is required", arguments.model);
    if (!config) continue;
    // The config's warnings have been printed already.
    WEFT_ASSIGN(run.options, parse_config(context, config.text(), run.options));
  }
  return {};
}

/// Fails if the command would write over a file that it only reads.
Status check_inputs_survive(const OptArguments& arguments) {
  WEFT_TRY(check_distinct(arguments.report, {arguments.model, arguments.output, arguments.config}));
  WEFT_TRY(check_distinct(arguments.report, arguments.weights));
  WEFT_TRY(check_distinct(arguments.output, arguments.weights));
  if (!arguments.output.ends_with(".weft")) return {};
  return check_distinct(weights_path(arguments.output).string(), arguments.weights);
}

/// Fails if the command would write over the model's external data, unless it replaces the model itself.
Status check_external_data_survives(const Graph& graph, const OptArguments& arguments) {
  const std::vector<std::string> files = external_files(graph, arguments.model);
  WEFT_TRY(check_distinct(arguments.report, files));
  WEFT_TRY(check_distinct(arguments.output, files));
  if (!arguments.output.ends_with(".onnx") || !check_distinct(arguments.output, {arguments.model})) return {};
  return check_distinct(detail::onnx::data_path(detail::link_target(arguments.output)).string(), files);
}

/// Tries to write the reproducer of a failed verification, and returns an error that describes the failure and says
/// whether the reproducer was written.
Error describe_failure(const Verification& outcome, const OptArguments& arguments, const std::string& target) {
  const Graph& reproducer = outcome.culprit->reproducer;
  const std::string path = arguments.output + ".reproducer.weft";
  Status saved = check_distinct(path, {arguments.model, arguments.config});
  constexpr std::size_t max_bytes = std::size_t{32} << 20;
  if (const std::size_t bytes = summarize(reproducer).weight_bytes;
      saved && pass_helpers::stored_bytes(reproducer) > max_bytes)
    saved = invalid(
        "its weights would take {} MiB; set max_rewrites to {} in a config to see the model just before the fault",
        bytes >> 20, outcome.culprit->number - 1);
  if (saved) saved = save_model(reproducer, path);
  return invalid("{}: {}. No model was written. {}", arguments.model, detail::describe_culprit(outcome),
                 saved ? fmt::format("{} fails too, with the same options and --target {}", path, target)
                       : "No reproducer was written either: " + saved.error().message);
}

/// Makes one run, whose options still lack their target. A failed verification is an error.
Result<Verification> rewrite(const Tool& tool, const OptArguments& arguments, detail::Run run, Graph& graph) {
  WEFT_ASSIGN(const Pipeline pipeline, pipeline_for(graph.context(), tool, run));
  WEFT_ASSIGN(run.options.target, target_for(tool, run.target, run.options.cost_model));
  if (const auto served = detail::served_values(graph, run.options); !served)
    return served.error().at(arguments.config);
  Result<Verification> outcome = detail::run_with_recipe(pipeline, graph, run, arguments.verify);
  if (!outcome) return outcome.error().at(arguments.model);
  if (outcome->culprit) return describe_failure(*outcome, arguments, run.target);
  if (const Status sound = arguments.verify ? Status() : verify(graph); !sound)
    return sound.error().at("a pass left the graph malformed").at(arguments.model);
  return outcome;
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
  WEFT_ASSIGN(const Bytes text, read_config(path));
  return apply_config(context, path, text, std::move(options));
}

Result<int> opt(const Context& context, const Tool& tool, const OptArguments& arguments) {
  WEFT_TRY(check_inputs_survive(arguments));
  // An ONNX model has no place for a recipe.
  Options options{.keeps_recipe = !arguments.output.ends_with(".onnx")};
  options.contract.mode = arguments.training ? Mode::training : arguments.freeze ? Mode::frozen : Mode::inference;
  WEFT_ASSIGN(const Bytes config, read_config(arguments.config));
  WEFT_ASSIGN(options, apply_config(context, arguments.config, config, options));

  std::optional<Progress> progress(std::in_place);
  progress->begin("reading the model");
  WEFT_ASSIGN(Graph graph, load(context, arguments.model, [&] { progress.emplace(); }));
  WEFT_TRY(check_external_data_survives(graph, arguments));
  std::vector<detail::Run> runs;
  if (!arguments.weights.empty()) {
    progress->begin("reading the weights");
    WEFT_ASSIGN(const StoredTensors checkpoint, read_checkpoint(context, arguments.weights));
    Result<std::vector<detail::Run>> recorded = load_weights(graph, checkpoint);
    if (!recorded) return recorded.error().at(arguments.model);
    runs = *std::move(recorded);
    if (!runs.empty()) WEFT_TRY(amend_runs(context, arguments, config, runs));
  }
  if (runs.empty() && options.contract.mode == Mode::frozen && arguments.output.ends_with(".pt2") &&
      std::ranges::any_of(graph.inputs(), lacks_data)) {
    // Fusions of a frozen graph assume that their stacked weights get folded. Weights without data cannot be folded, so
    // PyTorch would stack them again in every call.
    progress.emplace();
    warn(arguments.model, {"weights without data cannot be frozen, so the model is optimised without freezing"});
    options.contract.mode = Mode::inference;
  }
  if (runs.empty()) runs.push_back({arguments.passes, target_name(graph, arguments), options});

  ThreadPool threads(arguments.threads);
  const std::unique_ptr<Evaluator> evaluator = threaded_evaluator(threads);
  const Summary before = summarize(graph);
  Verification outcome;
  for (detail::Run& run : runs) {
    run.options.verify.parallel = &threads;
    run.options.evaluator = evaluator.get();
    run.options.observers.push_back(&*progress);
    run.options.lists_parallel_work = arguments.explain;
    WEFT_ASSIGN(Verification own, rewrite(tool, arguments, std::move(run), graph));
    detail::append_outcome(outcome, std::move(own));
  }

  // The report is written before the model but published after it, so that a failure to write either file leaves
  // neither.
  std::optional<detail::OutputFile> report_file;
  if (!arguments.report.empty()) {
    report_file.emplace(arguments.report)
        .write(arguments.verify ? verification_json(outcome) : to_json(outcome.report));
    WEFT_TRY(report_file->finish());
  }
  progress->begin("writing the model");
  WEFT_TRY(save_model(graph, arguments.output));
  progress.reset();
  if (report_file) WEFT_TRY(report_file->publish());

  if (arguments.explain) {
    for (const std::string& line : explain(outcome.report)) fmt::print("{}\n", printable(line));
  }
  print_summary(outcome.report, before, summarize(graph));
  if (!arguments.verify) return 0;
  fmt::print("\n{}: {}\n", to_string(outcome.verdict), printable(outcome.reason));
  return outcome.verdict == Verdict::verified ? 0 : inconclusive;
}

}  // namespace weft::cli
