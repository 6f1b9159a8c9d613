// Two kinds of bad input cannot become error values, and would end the process with a signal.
#pragma once

#include <string>

namespace weft::cli {

/// While it lives, the process ends with a message and the status of a bad file if a mapped file is truncated under it,
/// or if memory runs out inside a destructor, as it can in the JSON library's. Outputs have no name until they are
/// whole, so none is left half written.
class LastResort {
 public:
  explicit LastResort(const std::string& tool_name);
  LastResort(const LastResort&) = delete;
  ~LastResort();
};

}  // namespace weft::cli
