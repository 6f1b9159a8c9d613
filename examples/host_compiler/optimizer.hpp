#pragma once

#include <string>
#include <vector>

#include "toy.hpp"
#include "weft/support/result.hpp"

namespace toy {

/// Has weft turn the program into one that the accelerator can run, and with `optimizes` into a fast one. Returns
/// weft's explanation.
weft::Result<std::vector<std::string>> compile_with_weft(Program& program, bool optimizes);

}  // namespace toy
