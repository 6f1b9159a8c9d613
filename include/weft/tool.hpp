// weft's command line as a function, for a host's own `opt` tool. It is compiled into `weft::tool`.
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

struct Tool {
  std::string name = "weft";
  /// Adds ops and passes to the standard ones.
  std::function<Status(Context&)> extend{};
  /// More choices for `--target`.
  std::map<std::string, std::shared_ptr<const Target>> targets{};
  /// Changes the standard pipeline, which runs unless `--passes` is given.
  std::function<void(Pipeline&)> adjust_pipeline{};
};

/// Does what the arguments say, prints the outcome, and returns the exit status. From then on the process ignores
/// SIGXFSZ, so that a limit on file size is an error like a full disk. If a mapped model is truncated meanwhile, or
/// memory runs out where that cannot be returned, it prints why and ends the process with status 1.
int run_tool(int argc, const char* const* argv, const Tool& tool = {});

}  // namespace weft::inline v1
