// Estimates how long the GEMM kernels take for the products of a plan, before the storages have their addresses. The
// estimates take the storages to be aligned.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/cuda/tiling.hpp"

namespace weft::inline v1::detail::gpu {

/// Returns the time of one or more products that share a launch.
double gemm_time(std::span<const Loop* const> products, const Gpu& gpu);

/// Returns the kernel that the launches should prefer, so that they seldom switch between kernels. Each
/// element of `launches` has the products of one launch.
KernelVariant favourite_kernel(std::span<const std::span<const Loop* const>> launches, const Gpu& gpu);

}  // namespace weft::inline v1::detail::gpu
