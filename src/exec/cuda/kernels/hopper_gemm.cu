// Products of aligned halves, or of aligned floats in TF32, on Hopper. One producer thread has the copy engine (TMA)
// fill the ring, and runs ahead into the next tiles.
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/result_copier.cuh"
#include "exec/cuda/kernels/ring.cuh"
#include "exec/cuda/kernels/split.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ inline void acquire_operands(const TensorMaps& maps) {
  maps.a.acquire();
  maps.w.acquire();
  maps.a.prefetch();
  maps.w.prefetch();
}

template <class V>
__device__ __forceinline__ void fill_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                          const LaunchConstants& launch) {
  int acquired = launch.has_many_maps ? blockIdx.x : 0;
  acquire_operands(maps[acquired]);
  Tile tile = tiles[blockIdx.x];
  ring.announce();
  if (threadIdx.x % 32 != 0) return;
  await_earlier_kernels();
  const bool shares_a = ring.sharing() == Sharing::a, shares_w = ring.sharing() == Sharing::w;
  const int rank = blockIdx.x % 2;
  for (;; tile = tiles[tile.next]) {
    if (tile.next >= 0) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].k));
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].maps));
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].part));
    }
    if (tile.maps != acquired) acquire_operands(maps[acquired = tile.maps]);
    const auto& [a, w, c] = maps[acquired];
    const int a_skip = shares_a ? rank * tile.copied_rows / 2 : 0,
              w_skip = shares_w ? rank * tile.copied_columns / 2 : 0;
    const int start = tile.part * launch.depth;
#pragma unroll 1
    for (int depth = start; depth < start + tile.k; depth += V::step_depth, ring.advance()) {
      ring.await_emptied();
      Barrier& filled = ring.barriers().filled[ring.stage];
      filled.arrive_and_expect((tile.copied_rows + tile.copied_columns) * box_row_bytes);
      a.load(ring.a() + a_skip * box_row_bytes, depth, tile.row + a_skip, tile.a_place, filled, shares_a);
      if constexpr (V::is_transposed) {
#pragma unroll 1
        for (int i = shares_w ? rank * box_side : 0; i < tile.copied_columns; i += shares_w ? 2 * box_side : box_side)
          w.load(ring.w() + i * box_row_bytes, tile.column + i, depth, tile.w_place, filled, shares_w);
      } else {
        w.load(ring.w() + w_skip * box_row_bytes, depth, tile.column + w_skip, tile.w_place, filled, shares_w);
      }
    }
    if (tile.next < 0) break;
  }
  // The block must not end while its partner's consumers can still arrive at its barriers.
  for (int i = 0; ring.is_paired() && i < launch.stages; ++i, ring.advance()) ring.await_emptied();
}

/// Stores a warp's results without the copy engine, which works for any epilogue and any c.
template <class T, int Patches>
__device__ __forceinline__ void store_results(const Tile& tile, int row, float (&sums)[32 * Patches],
                                              BiasPair<T> (&bias)[Patches], std::byte* staging) {
#pragma unroll 1
  for (int column = 0; column < tile.n; column += box_side) {
    if constexpr (std::is_same_v<T, float>) {
      // Staging eight rows at a time leaves more shared memory to the ring.
      static_assert((7 * staging_pitch + box_side) * sizeof(float) == float_staging_bytes);
      float *const staged = reinterpret_cast<float*>(staging), own_bias[4];
      float2* const own = reinterpret_cast<float2*>(staged + threadIdx.x % 32 / 4 * staging_pitch) + threadIdx.x % 4;
      OwnColumns(tile).fetch_bias(tile, 0, column, own_bias);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int j = 0; j < 32; j += 4)
          own[j] = half == 0 ? float2{sums[j], sums[j + 1]} : float2{sums[j + 2], sums[j + 3]};
        __syncwarp();
        finish_rows(tile, row + 8 * half, 8, column, staged, own_bias);
        __syncwarp();
      }
      // The next patch moves to the front, since an index that is not constant would put all sums in local memory.
#pragma unroll
      for (int i = 32; i < 32 * Patches; ++i) sums[i - 32] = sums[i];
    } else {
      StagedPatch<T>(tile, row, column, staging).finish(sums, column / box_side, bias[0]);
#pragma unroll
      for (int p = 1; p < Patches; ++p) bias[p - 1] = bias[p];
    }
  }
}

template <class V>
__device__ __forceinline__ void empty_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                           const LaunchConstants& launch, int warp) {
  using T = typename V::T;
  const int group = warp / 4, row = warp * patch_rows;
  ResultCopier copier(ring.staging(warp), maps, launch);
  // A tile may take less time than a load from memory, so its bias is loaded one tile ahead, and the tile itself two.
  BiasPair<T> bias[V::patches], next_bias[V::patches];
  const auto fetch_next_bias = [&](const HeldTile& held) {
    const Tile tile = held.with<&Tile::n, &Tile::bias>();
#pragma unroll
    for (int p = 0; p < V::patches; ++p) next_bias[p] = fetch_bias<T>(tile, p * box_side);
  };
  HeldTile current(tiles, blockIdx.x);
  ring.await();
  HeldTile next(tiles, current.with<&Tile::next>().next);
  await_earlier_kernels();
  fetch_next_bias(current);
  for (bool is_last = false; !is_last;) {
    // The compiler overlaps products only if it can see that all threads of a warp take the same branches, as it can
    // for the results of shuffles.
    const Tile sizes = current.with<&Tile::m, &Tile::n, &Tile::k, &Tile::next, &Tile::maps>();
    const HeldTile held = current, after(tiles, next.with<&Tile::next>().next);
    is_last = sizes.next < 0;
    if (launch.copies_results) copier.acquire(sizes.maps);
    float sums[32 * V::patches] = {};
    consume_tile(ring, sizes.k, group * box_side < sizes.m ? (sizes.n + box_side - 1) / box_side : 0, group, sums);
#pragma unroll
    for (int p = 0; p < V::patches; ++p) bias[p] = next_bias[p];
    if (!is_last) fetch_next_bias(next);
    bool has_results = row < sizes.m;
    if (V::warps == slot_warps && has_results && launch.depth > 0)
      has_results = gather_parts(held.with<&Tile::part, &Tile::parts, &Tile::first_slot>(), launch, sums);
    if (has_results && launch.copies_results) {
      copier.copy<T>(held.with<&Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::row, &Tile::column,
                               &Tile::c_place>(),
                     row, sums, bias);
    } else if (has_results) {
      store_results<T>(
          held.with<&Tile::m, &Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::bias, &Tile::c>(), row,
          sums, bias, ring.staging(warp));
    }
    current = next;
    next = after;
  }
  if (launch.copies_results) await_stores<0>();
}

#endif

template <class V>
__global__ __launch_bounds__(V::threads, V::blocks) void hopper_gemm(const Tile* __restrict__ tiles,
                                                                     const TensorMaps* maps,
                                                                     const __grid_constant__ LaunchConstants launch) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
  const Ring<V> ring(launch);
  if (warp >= V::warps) {
    if constexpr (V::is_large) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == V::warps) return fill_ring(ring, tiles, maps, launch);
    if (ring.is_paired()) ring.meet_partner();
  } else {
    if constexpr (V::is_large) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    empty_ring(ring, tiles, maps, launch, warp);
  }
#else
  __trap();
#endif
}

template <class T, bool IsTransposed>
DeviceKernel hopper_gemm_of(TileKind kind) {
  const auto of = []<class V>(V) { return describe(hopper_gemm<V>, V::threads, sizeof(Barriers)); };
  return kind == TileKind::hopper_small    ? of(HopperVariant<T, TileKind::hopper_small, IsTransposed>())
         : kind == TileKind::hopper_medium ? of(HopperVariant<T, TileKind::hopper_medium, IsTransposed>())
                                           : of(HopperVariant<T, TileKind::hopper_large, IsTransposed>());
}

}  // namespace

DeviceKernel hopper_gemm_kernel(TileKind kind, Arithmetic arithmetic, bool w_is_transposed) {
  if (arithmetic == Arithmetic::tf32) return hopper_gemm_of<float, false>(kind);
  if (arithmetic == Arithmetic::f16)
    return w_is_transposed ? hopper_gemm_of<__half, true>(kind) : hopper_gemm_of<__half, false>(kind);
  return w_is_transposed ? hopper_gemm_of<__nv_bfloat16, true>(kind) : hopper_gemm_of<__nv_bfloat16, false>(kind);
}

}  // namespace weft::inline v1::detail::gpu
