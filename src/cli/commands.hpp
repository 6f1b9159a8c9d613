// The commands, with their arguments already parsed. Each prints its result, and returns any error to `run_tool`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/pass/options.hpp"
#include "weft/tool.hpp"

namespace weft::cli {

/// Exit statuses.
inline constexpr int bad_model = 1, bad_usage = 2, inconclusive = 3;

struct OptArguments {
  std::string model, output, target, config, report;
  std::vector<std::string> passes, weights;
  int threads = 0;
  bool training = false, freeze = false, explain = false, verify = false;
};

struct RunArguments {
  std::string model, inputs, output, config, device = "cpu";
  int threads = 0;
  std::uint64_t seed = 0;
  bool reference = false;
  /// The remaining fields are for `bench` only.
  double seconds = 1;
  bool json = false, profile = false;
};

struct ShowArguments {
  std::string model;
  bool dot = false, expand = false, annotations = false;
};

/// Returns the exit status.
Result<int> opt(const Context& context, const Tool& tool, const OptArguments& arguments);
Status run(const Context& context, const RunArguments& arguments);
Status bench(const Context& context, const RunArguments& arguments);
Status show(const Context& context, const ShowArguments& arguments);
Status list_passes(const Context& context);
Status list_ops(const Context& context, bool as_json);

/// Whether the name has the extension of one of the formats of models.
inline bool is_model_file(const std::string& path) {
  return path.ends_with(".pt2") || path.ends_with(".onnx") || path.ends_with(".weft");
}

/// Loads a model. If there are warnings, calls `clear_line` and then prints the first few.
Result<Graph> load(const Context& context, const std::string& path, const std::function<void()>& clear_line = [] {});

/// Prints at most `max_shown` warnings, each prefixed with `path`, the file that they are about.
void warn(const std::string& path, const std::vector<std::string>& warnings, std::size_t max_shown = SIZE_MAX);
/// Returns `options` with the config file at `path` applied, or unchanged if `path` is empty.
Result<Options> configured(const Context& context, const std::string& path, Options options = {});

/// Fails if writing `output` would overwrite one of the files in `kept`, or the weights file of such a file.
Status check_distinct(const std::string& output, const std::vector<std::string>& kept);

/// Returns the files of external data that `graph` was read from, if `model` is an ONNX file.
std::vector<std::string> external_files(const Graph& graph, const std::string& model);

/// Replaces control characters by `?`, so that names from a model cannot send escape sequences to the terminal.
std::string printable(std::string text);

}  // namespace weft::cli
