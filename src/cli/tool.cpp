// Parses the command line, and runs the command that it names.
#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <exception>

#include "cli/commands.hpp"
#include "cli/fatal_handlers.hpp"
#include "weft/detail/pass/standard_targets.hpp"
#include "weft/version.hpp"
#include "weft/weft.hpp"

namespace weft::cli {
namespace {

constexpr const char* model_help = "A torch.export archive (.pt2), an ONNX model (.onnx), or weft's text form (.weft)";

/// Rejects an empty file name, which an unset shell variable gives, so that it is not mistaken for an absent option.
const char* is_named(const std::string& name) { return name.empty() ? "the file's name is empty" : ""; }

/// Adds an option that takes a file name.
CLI::Option* add_file(CLI::App* command, const std::string& flag, std::string& path, const std::string& help) {
  return command->add_option(flag, path, help)->type_name("FILE")->check(is_named);
}

void add_threads(CLI::App* command, int& threads) {
  command->add_option("--threads", threads, "How many threads to use on the CPU (default: one for each processor)")
      ->check(CLI::Range(1, 1024));
}

CLI::App* add_opt(CLI::App& app, const Context& context, const Tool& tool, OptArguments& arguments) {
  const auto model_file = [](const std::string& path) {
    return is_model_file(path) ? "" : "the name must end in .pt2, .onnx or .weft";
  };
  const auto known_pass = [&context](const std::string& name) {
    const Result<Pass> pass = context.registry<PassRegistry>().find(name);
    return pass ? "" : pass.error().message;
  };
  std::vector<std::string> targets;
  for (const detail::StandardTarget& target : detail::standard_targets) targets.emplace_back(target.name);
  for (const auto& [name, target] : tool.targets) targets.push_back(name);
  CLI::App* command = app.add_subcommand("opt", "Optimise a model");
  command->add_option("MODEL", arguments.model, model_help)->required();
  command
      ->add_option("-o,--output", arguments.output,
                   "Where to write the result, as .pt2, .onnx or .weft; may be MODEL itself")
      ->required()
      ->type_name("FILE")
      ->check(model_file);
  CLI::Option* training = command->add_flag("--training", arguments.training, "Preserve gradients as well as results");
  command
      ->add_flag("--freeze", arguments.freeze, "Treat the weights as constants, which may then be folded and renamed")
      ->excludes(training);
  command
      ->add_option("--weights", arguments.weights,
                   "New weights, as .safetensors files or in a model; a frozen MODEL is frozen again as it was before")
      ->type_name("FILE")
      ->check(is_named);
  command
      ->add_option("--passes", arguments.passes,
                   "Run only these passes, in this order, wherever they are legal (see `weft passes`)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B")
      ->check(known_pass);
  command
      ->add_option("--target", arguments.target,
                   "The back end to optimise for (default: onnxruntime for an .onnx output; otherwise cpu or cuda, by "
                   "the model's device, prefixed with torch- for a .pt2 output)")
      ->check(CLI::IsMember(targets));
  add_file(command, "--config", arguments.config, "A JSON file with options for the passes and the pipeline");
  command->add_flag("--verify", arguments.verify,
                    "Check each rewrite and the result against the original before writing");
  command->add_flag("--explain", arguments.explain, "Print each rewrite, and the reason for each declined rewrite");
  add_file(command, "--report", arguments.report, "Write counters, pass times and remarks as JSON");
  add_threads(command, arguments.threads);
  command->footer(
      "Without --passes the standard pipeline runs, and the target's cost model decides each fusion.\n\n"
      "Example: " +
      tool.name + " opt model.pt2 -o fast.pt2 --freeze --verify --explain");
  return command;
}

CLI::App* add_runner(CLI::App& app, const std::string& name, const std::string& description, RunArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("MODEL", arguments.model, model_help)->required();
  CLI::Option* inputs =
      add_file(command, "--inputs", arguments.inputs, "A .safetensors file, keyed by the graph's input names");
  command->add_option("--seed", arguments.seed, "Generate random inputs from this seed (default: 0)")->excludes(inputs);
  command->add_option("--device", arguments.device, "Where to run (default: cpu)")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  add_file(command, "--config", arguments.config,
           "A JSON file as for opt; only allow_tf32 and allow_cublas apply here");
  add_threads(command, arguments.threads);
  command->add_flag("--reference", arguments.reference, "Use only the plain f64 kernels of the CPU");
  return command;
}

Result<int> run_command_line(int argc, const char* const* argv, const Tool& tool) {
  const std::unique_ptr<Context> context = standard_context();
  if (tool.extend) WEFT_TRY(tool.extend(*context));
  CLI::App app("weft rewrites tensor graphs: it fuses parallel operators and folds constants.", tool.name);
  app.set_version_flag("--version", "weft " + std::string(version));
  app.footer(
      "Exit status: 0 on success, 1 for a bad model or file or a failed verification, 2 for bad usage,\n"
      "3 for an inconclusive verification.");
  app.require_subcommand(0, 1);

  OptArguments opt_arguments;
  RunArguments run_arguments;
  ShowArguments show_arguments;
  const CLI::App* opt = add_opt(app, *context, tool, opt_arguments);
  CLI::App* run = add_runner(app, "run", "Run a model without optimising it", run_arguments);
  add_file(run, "-o,--output", run_arguments.output,
           "Save output_0, output_1, ... as .safetensors instead of printing their first elements");
  CLI::App* bench = add_runner(app, "bench", "Time a model without optimising it", run_arguments);
  bench->add_option("--seconds", run_arguments.seconds, "How many seconds to keep running the model (default: 1)")
      ->check(CLI::Range(0.0, 3600.0));
  bench->add_flag("--json", run_arguments.json, "Print the measurements as a JSON object");
  bench->add_flag("--profile", run_arguments.profile,
                  "Also show the time of each step on the CPU, and mark the reference kernels");
  CLI::App* show = app.add_subcommand("show", "Print a model in weft's text form");
  show->add_option("MODEL", show_arguments.model, model_help)->required();
  CLI::Option* dot = show->add_flag("--dot", show_arguments.dot, "Print the graph in Graphviz's DOT format instead");
  show->add_flag("--expand", show_arguments.expand,
                 "Draw every node, rather than one box for each group of similar nodes")
      ->needs(dot);
  show->add_flag("--annotations", show_arguments.annotations, "Include source locations and metadata")->excludes(dot);
  const CLI::App* passes = app.add_subcommand("passes", "List the passes and their options");
  bool lists_json = false;
  CLI::App* ops = app.add_subcommand("ops", "List the ops, with their schemas, traits, batch rules and kernels");
  ops->add_flag("--json", lists_json, "Print a JSON list with one object for each op");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    fmt::print(stderr, "{0}: {1}\nSee `{0} {2}--help`.\n", tool.name, printable(error.what()), command);
    return bad_usage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return bad_usage;
  }
  WEFT_ASSIGN(const int status, *opt ? cli::opt(*context, tool, opt_arguments) : 0);
  if (*run) WEFT_TRY(cli::run(*context, run_arguments));
  if (*bench) WEFT_TRY(cli::bench(*context, run_arguments));
  if (*show) WEFT_TRY(cli::show(*context, show_arguments));
  if (*passes) WEFT_TRY(list_passes(*context));
  if (*ops) WEFT_TRY(list_ops(*context, lists_json));
  if (std::fflush(stdout) != 0) return invalid("cannot write to the standard output");
  return status;
}

}  // namespace
}  // namespace weft::cli

int weft::v1::run_tool(int argc, const char* const* argv, const Tool& tool) {
  std::signal(SIGXFSZ, SIG_IGN);  // Exceeding the file size limit is then a failed write, which is cleaned up.
  const cli::FatalHandlers fatal_handlers(tool.name);
  const auto fail = [&](const char* message) {
    std::fprintf(stderr, "%s: %s\n", tool.name.c_str(), message);
    return cli::bad_model;
  };
  try {
    const Result<int> status = cli::run_command_line(argc, argv, tool);
    return status ? *status : fail(cli::printable(status.error().message).c_str());
  } catch (const std::bad_alloc&) {
    return fail("out of memory");
  } catch (const std::exception& exception) {
    return fail(exception.what());
  }
}
