#include <filesystem>
#include <map>
#include <tuple>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "io/file.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/config.hpp"
#include "weft/weft.hpp"

namespace weft::cli {
namespace {

/// Whoever will run the output: PyTorch for an archive, else weft, on the device that the model is on.
std::string default_target(const Graph& graph, const std::string& output) {
  const auto on_gpu = [](Value input) { return input.is_tensor() && input.meta().device.name.starts_with("cuda"); };
  return std::string(output.ends_with(".pt2") ? "torch-" : "") +
         (std::ranges::any_of(graph.inputs(), on_gpu) ? "cuda" : "cpu");
}

Result<Options> options_for(const Context& context, const OptArguments& arguments) {
  Options options;
  options.contract.mode = arguments.training ? Mode::training : arguments.freeze ? Mode::frozen : Mode::inference;
  return configured(context, arguments.config, options);
}

/// Like remarks are printed once, with their number and the place of the first.
void explain(const Report& report) {
  std::vector<std::pair<const Remark*, std::size_t>> groups;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, std::size_t> group_of;
  for (const Remark& remark : report.remarks) {
    const auto [entry, is_new] = group_of.try_emplace({remark.pass, remark.subject, remark.message}, groups.size());
    if (is_new) groups.emplace_back(&remark, 0);
    ++groups[entry->second].second;
  }
  for (const auto& [remark, count] : groups) {
    std::string line =
        fmt::format("{}: {} {}{}", remark->pass, remark->subject, remark->rewritten ? "" : "stayed: ", remark->message);
    if (count > 1) line += fmt::format(" ({} times)", count);
    fmt::print("{}\n", printable(line));
    if (!remark->location.empty()) fmt::print("    at {}\n", printable(to_string(remark->location[0])));
  }
}

}  // namespace

Result<Options> configured(const Context& context, const std::string& path, Options options) {
  if (path.empty()) return options;
  WEFT_ASSIGN(const Bytes text, detail::map_file(path));
  Result<Options> parsed = parse_config(context, text.text(), std::move(options));
  return parsed ? parsed : parsed.error().at(path);
}

Status opt(const Context& context, const OptArguments& arguments) {
  WEFT_TRY(check_distinct(arguments.report, {arguments.model, arguments.output, arguments.config}));
  WEFT_ASSIGN(Options options, options_for(context, arguments));
  std::optional<Progress> progress(std::in_place);
  progress->begin("reading the model");
  WEFT_ASSIGN(Graph graph, load(context, arguments.model, [&] { progress.emplace(); }));
  ThreadPool threads;
  const std::unique_ptr<Evaluator> evaluator = threaded_evaluator(threads);
  options.evaluator = evaluator.get();
  options.observers.push_back(&*progress);
  WEFT_ASSIGN(options.target,
              standard_target(arguments.target.empty() ? default_target(graph, arguments.output) : arguments.target));

  const std::size_t nodes_before = graph.node_count();
  const Result<Report> report = optimize(graph, options, arguments.passes);
  if (!report) return report.error().at(arguments.model);
  if (const Status sound = verify(graph); !sound)
    return sound.error().at(arguments.model + ": a pass left the graph malformed");

  // The report is made ready first, so that failing to write either file leaves neither.
  std::optional<detail::OutputFile> report_file;
  if (!arguments.report.empty()) {
    report_file.emplace(arguments.report).write(to_json(*report));
    WEFT_TRY(report_file->finish());
  }
  progress->begin("writing the model");
  WEFT_TRY(save_model(graph, arguments.output));
  progress.reset();
  if (report_file) WEFT_TRY(report_file->publish());

  if (arguments.explain) explain(*report);
  std::vector<std::string> fired;
  for (const auto& [pass, count] : report->counters) {
    if (count > 0) fired.push_back(fmt::format("{} {}", pass, count));
  }
  fmt::print("{} nodes became {}; rewrites: {}\n", nodes_before, graph.node_count(),
             fired.empty() ? "none" : detail::join(fired));
  return {};
}

}  // namespace weft::cli
