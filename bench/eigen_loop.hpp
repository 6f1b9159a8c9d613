// The peer of the GEMM benchmark: what a user would write with Eigen, compiled for the build machine.
#pragma once

#include <cstddef>

#include "weft/exec/gemm.hpp"

namespace weft::bench {

/// c = a b for each member. Takes dense row-major a and c and a dense column-major b; ignores bias and alpha.
void eigen_loop(const cpu::Gemm* group, std::size_t count);

}  // namespace weft::bench
