// Chooses a group's tiling by timing the candidates on the GPU.
#pragma once

#include "exec/cuda/gemm.hpp"

namespace weft::inline v1::detail::gpu {

/// Returns the fastest tiling for a valid group, or nothing if no tiling beats the launches that the estimates choose.
/// The group's operands are read, but its results are not written.
Result<std::optional<Tiling>> fastest_tiling(const Gpu& gpu, std::span<const cuda::Gemm> group,
                                             cuda::GemmOptions options);

}  // namespace weft::inline v1::detail::gpu
