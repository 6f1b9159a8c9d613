// One run of a pipeline, described so that a file can hold it and the run can be repeated.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/pass/pipeline_options.hpp"

namespace weft::inline v1::detail {

struct Run {
  /// An empty list means the standard pipeline.
  std::vector<std::string> passes{};
  /// The name of `options.target`, which is empty if a host gave a target without a name. `options.cost_model` has the
  /// constants of a standard target.
  std::string target{};
  Options options{};
};

/// Returns JSON that holds everything in `run` that decides the rewrites.
std::string write_run(const Run& run);

/// The inverse of `write_run`. The options have no target and no evaluator.
Result<Run> read_run(const Context& context, std::string_view json);

}  // namespace weft::inline v1::detail
