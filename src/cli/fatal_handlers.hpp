// Handlers for two failures that cannot be returned as errors, and would otherwise kill the process with a signal.
#pragma once

#include <string>

namespace weft::cli {

/// While an instance exists, two failures end the process with a message and the exit status `bad_model`: a mapped file
/// being truncated, and memory running out inside a destructor, as it can in the JSON library. Output files get their
/// names only when they are complete, so no file is left half written.
class FatalHandlers {
 public:
  explicit FatalHandlers(const std::string& tool_name);
  FatalHandlers(const FatalHandlers&) = delete;
  ~FatalHandlers();
};

}  // namespace weft::cli
