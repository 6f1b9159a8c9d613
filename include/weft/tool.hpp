// weft's command line as a function, from which a host can build its own `opt` tool. It is compiled into `weft::tool`.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "weft/support/result.hpp"

namespace weft::inline v1 {

class Context;
class Target;
struct Pipeline;

/// A host's additions to the command line tool.
struct Tool {
  /// The program's name in help texts and error messages.
  std::string name = "weft";
  /// If set, registers the host's ops and passes in a context that already has the standard ops and passes.
  std::function<Status(Context&)> extend{};
  /// More choices for `--target`, by name.
  std::map<std::string, std::shared_ptr<const Target>> targets{};
  /// If set, changes the standard pipeline, which runs unless `--passes` is given.
  std::function<void(Pipeline&)> adjust_pipeline{};
};

/// Runs the command that the arguments give, prints the outcome, and returns the exit status.
///
/// From this call on the process ignores SIGXFSZ, so that exceeding a limit on file size is an ordinary error, like a
/// full disk. If a mapped model file is truncated during the call, or memory runs out where no error can be returned,
/// the function prints the cause and ends the process with status 1.
int run_tool(int argc, const char* const* argv, const Tool& tool = {});

}  // namespace weft::inline v1
