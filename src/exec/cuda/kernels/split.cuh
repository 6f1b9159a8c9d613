// Adds up the parts of a tile that is split along k, by way of global memory. No block waits for another: the part
// that ends last does the adding. It adds in the order of k, so the result does not depend on which part that is.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

/// Hands in the first 32 sums of each lane of the warp. Returns true if those sums are now the totals of all parts, and
/// false if a warp of another block will store the results.
template <int Count>
__device__ __forceinline__ bool gather_parts(const Tile& tile, const LaunchConstants& launch, float (&sums)[Count]) {
  const int parts = tile.parts;
  if (parts == 1) [[likely]]
    return true;
  constexpr int quads = 8, slot_quads = slot_floats / 4;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float4* const first =
      reinterpret_cast<float4*>(launch.slots) + std::int64_t{tile.first_slot} * slot_quads + warp * 32 * quads + lane;
#pragma unroll
  for (int i = 0; i < quads; ++i)
    __stcg(first + tile.part * slot_quads + 32 * i, {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
  __syncwarp();
  int earlier = 0;
  if (lane == 0) {
    // The last part's increment wraps the counter to zero.
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(launch.counters + tile.first_slot * slot_warps + warp), "r"(parts - 1)
                 : "memory");
  }
  __syncwarp();
  if (__shfl_sync(whole_warp, earlier, 0) != parts - 1) return false;
#pragma unroll
  for (int i = 0; i < 4 * quads; ++i) sums[i] = 0;
#pragma unroll 2
  for (int part = 0; part < parts; ++part) {
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const float4 quad = __ldcg(first + part * slot_quads + 32 * i);
      sums[4 * i] += quad.x, sums[4 * i + 1] += quad.y, sums[4 * i + 2] += quad.z, sums[4 * i + 3] += quad.w;
    }
  }
  return true;
}

}  // namespace weft::inline v1::detail::gpu
