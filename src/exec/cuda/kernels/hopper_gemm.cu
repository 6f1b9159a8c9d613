// Products of aligned halves, or of aligned floats in TF32, on Hopper. One producer warp has the copy engine (TMA)
// fill the ring, and runs ahead into the next tiles.
#include "exec/cuda/kernels/cluster_split.cuh"
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/result_copier.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// The copy engine reads one map at a time, and its copies wait meanwhile, so only the producer acquires the maps.
__device__ inline void acquire_maps(const TensorMaps& maps, const LaunchConstants& launch) {
  maps.a.acquire();
  maps.w.acquire();
  if (launch.copies_results) maps.c.acquire();
  maps.a.prefetch();
  maps.w.prefetch();
}

template <class V>
__device__ __forceinline__ void fill_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                          const LaunchConstants& launch) {
  // Acquiring a map waits for all of the warp's loads, so a tile is loaded only afterwards.
  int acquired = launch.has_many_maps ? blockIdx.x : 0;
  acquire_maps(maps[acquired], launch);
  HeldTile held(tiles, blockIdx.x);
  ring.announce();
  const bool shares_a = ring.sharing() == Sharing::a, shares_w = ring.sharing() == Sharing::w;
  const int rank = blockIdx.x % 2;
  for (bool is_first = true;; is_first = false) {
    const Tile tile = held.with<&Tile::k, &Tile::next, &Tile::maps, &Tile::row, &Tile::column, &Tile::a_place,
                                &Tile::w_place, &Tile::copied_rows, &Tile::copied_columns, &Tile::part>();
    if (std::exchange(acquired, tile.maps) != tile.maps) acquire_maps(maps[acquired], launch);
    held = HeldTile(tiles, tile.next);
    const TensorMaps& own = maps[acquired];
    const int start = tile.part * launch.depth, end = start + tile.k;
    // A stage is begun with w and completed with a, because a constant w can load while the previous kernel runs.
    const auto begin = [&](const Ring<V>& at, int depth) {
      const int skip = shares_w ? rank * (V::is_transposed ? box_side : tile.copied_columns / 2) : 0;
      at.filled().arrive_and_expect((tile.copied_rows + tile.copied_columns) * box_row_bytes);
      const auto load = [&](int line, int inner, int outer) {
        own.w.load(at.w() + line * box_row_bytes, inner, outer, tile.w_place, at.filled(), shares_w, launch.streams_w);
      };
      if constexpr (V::is_transposed) {
#pragma unroll 1
        for (int i = skip; i < tile.copied_columns; i += shares_w ? 2 * box_side : box_side)
          load(i, tile.column + i, depth);
      } else {
        load(skip, depth, tile.column + skip);
      }
    };
    const auto complete = [&](int depth) {
      const int skip = shares_a ? rank * tile.copied_rows / 2 : 0;
      own.a.load(ring.a() + skip * box_row_bytes, depth, tile.row + skip, tile.a_place, ring.filled(), shares_a,
                 launch.streams_a);
    };
    int begun = start;
    if (is_first) {
      const int early_end = launch.has_constant_w ? min(end, start + launch.stages * V::step_depth) : start;
#pragma unroll 1
      for (Ring<V> ahead = ring; begun < early_end; begun += V::step_depth, ahead.advance()) {
        if (elect_one_lane()) begin(ahead, begun);
      }
      await_earlier_kernels();
    }
#pragma unroll 1
    for (int depth = start; depth < end; depth += V::step_depth, ring.advance()) {
      if (depth >= begun) ring.await_emptied();
      if (elect_one_lane()) {
        if (depth >= begun) begin(ring, depth);
        complete(depth);
      }
      __syncwarp();
    }
    if (is_first && launch.copies_results) own.c.prefetch();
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
      store_first_patch(tile, row, column, sums, staging);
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
  // A load waits behind all that the producer has asked for, which may take longer than a tile does. So the bias is
  // loaded one tile ahead, and the tile itself two, if there are registers for them.
  BiasPair<T> bias[V::patches], next_bias[V::patches];
  const auto fetch_bias = [](const HeldTile& held, BiasPair<T>(&pairs)[V::patches]) {
    const Tile tile = held.with<&Tile::n, &Tile::bias>();
#pragma unroll
    for (int p = 0; p < V::patches; ++p) pairs[p] = BiasPair<T>(tile, p * box_side);
  };
  HeldTile held(tiles, blockIdx.x);
  ring.await();
  HeldTile next(tiles, held.with<&Tile::next>().next);
  await_earlier_kernels();
  if (V::looks_ahead) fetch_bias(held, bias);
  for (;;) {
    // The compiler overlaps products only if it can see that all threads of a warp take the same branches, as it can
    // for the results of shuffles.
    const Tile sizes = held.with<&Tile::m, &Tile::n, &Tile::k, &Tile::next>();
    HeldTile after = next;
    if (!V::looks_ahead) {
      next = HeldTile(tiles, sizes.next);
      fetch_bias(held, bias);
    } else if (sizes.next >= 0) {
      after = HeldTile(tiles, next.with<&Tile::next>().next);
      fetch_bias(next, next_bias);
    }
    float sums[32 * V::patches] = {};
    consume_tile(ring, sizes.k, group * box_side < sizes.m ? (sizes.n + box_side - 1) / box_side : 0, group, sums);
    bool has_results = row < sizes.m;
    if (has_results && ring.is_split())
      has_results = gather_in_cluster(held.with<&Tile::part, &Tile::parts>(), ring.barriers(), warp, sums);
    if (has_results && launch.copies_results) {
      copier.copy<T>(held.with<&Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::row, &Tile::column,
                               &Tile::maps, &Tile::c_place>(),
                     row, sums, bias);
    } else if (has_results) {
      store_results<T>(
          held.with<&Tile::m, &Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::bias, &Tile::c>(), row,
          sums, bias, ring.staging(warp));
    }
    if (sizes.next < 0) break;
    held = next, next = after;
#pragma unroll
    for (int p = 0; p < V::patches; ++p) bias[p] = next_bias[p];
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
    if (ring.is_paired()) ring.meet_cluster();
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
