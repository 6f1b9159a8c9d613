// The commands, with their arguments already parsed. Each prints its result, and returns any error to `run_tool`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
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
  std::vector<std::string> passes;
  int threads = 0;
  bool training = false, freeze = false, explain = false, verify = false;
};

struct RunArguments {
  std::string model, inputs, output, config, device = "cpu";
  int threads = 0;
  std::uint64_t seed = 0;
  bool reference = false;
  /// For `bench` only.
  double seconds = 1;
  bool json = false;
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

/// Loads a model, and prints its warnings, if any, after calling `clear_line`.
Result<Graph> load(const Context& context, const std::string& path, const std::function<void()>& clear_line = [] {});

/// Prints the first few, each after the name of the file that it is about.
void warn(const std::string& path, const std::vector<std::string>& warnings, std::size_t most_shown = SIZE_MAX);
/// `options`, with what the file sets, if there is a path.
Result<Options> configured(const Context& context, const std::string& path, Options options = {});

/// Refuses to write a side output over one of `kept`, or over a text model's weights.
Status check_distinct(const std::string& output, const std::vector<std::string>& kept);

/// Names from a model must not steer the terminal.
std::string printable(std::string text);

}  // namespace weft::cli
