// Adds up the parts of a tile that is split along k, on Hopper. The parts run in one cluster, and write their sums
// straight into each other's shared memory. The blocks take turns to finish the tile's patches.
#pragma once

#include "exec/cuda/kernels/ring.cuh"

namespace weft::inline v1::detail::gpu {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Hands in the first 32 sums of each lane of the warp. Returns true if those sums are now the totals of all parts, and
/// false if a warp of another block will store the results. The order of the additions is the same in every run.
template <int Count>
__device__ __forceinline__ bool gather_in_cluster(const Tile& tile, Barriers& barriers, int warp,
                                                  float (&sums)[Count]) {
  constexpr int quads = 8;
  const int others = tile.parts - 1, owner = warp % tile.parts;
  if (others == 0) return true;
  // The patches that the block receives follow its barriers.
  float4* const received =
      reinterpret_cast<float4*>(&barriers + 1) + warp / tile.parts * others * 32 * quads + threadIdx.x % 32;
  Barrier& gathered = barriers.gathered[warp];
  if (tile.part != owner) {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    rank += owner - tile.part;
    const std::uint32_t to =
        address_in(rank, shared_address(received + (tile.part - (tile.part > owner)) * 32 * quads));
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                       to + i * 32 * 16),
                   "f"(sums[4 * i]), "f"(sums[4 * i + 1]), "f"(sums[4 * i + 2]), "f"(sums[4 * i + 3]),
                   "r"(address_in(rank, gathered.address()))
                   : "memory");
    }
    return false;
  }
  if (elect_one_lane()) gathered.arrive_and_expect(others * partial_patch_bytes);
  gathered.wait(0);
#pragma unroll 1
  for (int other = 0; other < others; ++other) {
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const float4 quad = received[(other * quads + i) * 32];
      sums[4 * i] += quad.x, sums[4 * i + 1] += quad.y, sums[4 * i + 2] += quad.z, sums[4 * i + 3] += quad.w;
    }
  }
  return true;
}

#endif

}  // namespace weft::inline v1::detail::gpu
