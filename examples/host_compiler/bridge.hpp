#pragma once

#include <string>
#include <vector>

#include "toy.hpp"
#include "weft/support/result.hpp"

namespace toy {

/// Has weft optimise the program, and patches it with what changed. Returns weft's explanation.
weft::Result<std::vector<std::string>> optimize_with_weft(Program& program);

}  // namespace toy
