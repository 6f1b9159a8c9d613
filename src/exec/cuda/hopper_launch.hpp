// Sets up a launch of one of Hopper's GEMM kernels: its tensor maps, and the layout of its shared memory.
#pragma once

#include "exec/cuda/program.hpp"
#include "exec/cuda/schedule.hpp"

namespace weft::inline v1::detail::gpu {

/// All members of the batch must suit Hopper's kernels.
Status add_hopper_launch(Program& program, Batch batch, Arithmetic arithmetic);

}  // namespace weft::inline v1::detail::gpu
