// Sets up a launch of one of Hopper's GEMM kernels: its tensor maps, and the layout of its shared memory.
#pragma once

#include <cuda.h>

#include "exec/cuda/program.hpp"
#include "exec/cuda/schedule.hpp"

namespace weft::inline v1::detail::gpu {

/// The maps of a, w and c.
using MemberMaps = std::array<CUtensorMap, 3>;

/// What a launch of a GEMM kernel needs besides its tiles.
struct GemmLaunch {
  DeviceKernel kernel{};
  std::int64_t blocks = 0;
  LaunchConstants constants{};
  std::vector<MemberMaps> maps{};
};

/// Sets up a launch of up to `tiles` tiles that the GPU cuts from the members, and tells each member where its maps
/// are. With `is_gated`, a member's w has the rows of `up` after its own n rows.
Result<GemmLaunch> routed_hopper_launch(const Gpu& gpu, Batch& batch, Arithmetic arithmetic, std::int64_t tiles,
                                        bool is_gated);

/// All members of the batch must suit Hopper's kernels. `has_constant_w` means that no launch of the program writes w.
Status add_hopper_launch(Program& program, Batch batch, Arithmetic arithmetic, bool has_constant_w);

}  // namespace weft::inline v1::detail::gpu
