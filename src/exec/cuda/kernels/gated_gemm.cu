// The first product of an expert layer on Hopper: c = activation(a gateᵀ) * (a upᵀ), for rows of a that are picked by
// index. A stage holds the tile's rows of `gate` and then the same rows of `up`, so both sums of a result end in the
// same thread. The copy engine (TMA) cannot pick rows, so a whole warpgroup of producers copies a.
#include "exec/cuda/kernels/ring.cuh"

namespace weft::inline v1::detail::gpu {

template <class Element>
struct GatedVariant : HopperVariant<Element, TileKind::hopper_large, false> {
  static constexpr bool can_pair = false;
  /// Every producer thread arrives when its copies have, and one more arrival waits for the copy engine.
  static constexpr int producer_warps = 4, filling_arrivals = 32 * producer_warps + 1;
  static constexpr int patch_step = 2;
};

namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class V>
__device__ __forceinline__ void gather_into_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                                 const LaunchConstants& launch) {
  constexpr int rows_per_pass = 32 * V::producer_warps / 8, passes = V::warps * patch_rows / rows_per_pass;
  const int thread = threadIdx.x - 32 * V::warps, chunk = thread % 8, first = thread / 8;
  const int half_bytes = launch.shape.columns / 2 * box_row_bytes;
  thread < 32 ? ring.announce() : ring.await();
  await_earlier_kernels();
  for (int index = blockIdx.x, acquired = -1; index >= 0;) {
    const Tile tile = tiles[index];
    index = tile.next;
    const TensorMap& w = maps[tile.maps].w;
    if (thread == 0 && tile.maps != acquired) w.acquire();
    acquired = tile.maps;
    int sources[passes];
#pragma unroll
    for (int i = 0; i < passes; ++i)
      sources[i] = first + i * rows_per_pass < tile.m ? launch.sources[tile.row + first + i * rows_per_pass] : -1;
    const std::uint16_t* const from = element_at<std::uint16_t>(tile.a, -tile.row, 8 * chunk);
#pragma unroll 1
    for (int depth = 0; depth < tile.k; depth += V::step_depth, ring.advance()) {
      ring.await_emptied();
      Barrier& filled = ring.filled();
      if (thread == 0) {
        filled.arrive_and_expect(2 * tile.copied_columns * box_row_bytes);
        w.load(ring.w(), depth, tile.column, tile.w_place, filled, false, false);
        w.load(ring.w() + half_bytes, depth, launch.first_up_row + tile.column, tile.w_place, filled, false, false);
      }
      const std::uint32_t to = ring.a() + swizzled(first, chunk);
#pragma unroll
      for (int i = 0; i < passes; ++i) {
        if (sources[i] >= 0) {
          start_copy(to + i * rows_per_pass * box_row_bytes,
                     from + depth + std::int64_t{sources[i]} * static_cast<int>(tile.a.row_stride),
                     depth + 8 * chunk < tile.k);
        }
      }
      filled.arrive_after_copies();
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

template <class V>
__device__ __forceinline__ void gate_from_ring(Ring<V> ring, const Tile* tiles, const LaunchConstants& launch,
                                               int warp) {
  const int group = warp / 4, row = warp * patch_rows, patches = launch.shape.columns / box_side;
  HeldTile held(tiles, blockIdx.x);
  ring.await();
  await_earlier_kernels();
  for (bool is_last = false; !is_last;) {
    const Tile sizes = held.with<&Tile::m, &Tile::k, &Tile::next>();
    const HeldTile next(tiles, sizes.next);
    is_last = sizes.next < 0;
    float sums[32 * V::patches] = {};
    consume_tile(ring, sizes.k, group * box_side < sizes.m ? patches : 0, group, sums);
    const Tile tile = held.with<&Tile::m, &Tile::n, &Tile::c>();
    const cpu::Activation activation = held.with<&Tile::activation>().activation;
#pragma unroll 1
    for (int column = 0; row < tile.m && column < tile.n; column += box_side) {
      float results[32];
#pragma unroll
      for (int i = 0; i < 32; ++i) results[i] = sums[i];
      activate(activation, results);
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        results[i] *= patches == 2 ? sums[32 + i] : sums[64 + i];
        sums[i] = sums[32 + i];
        sums[64 + i] = sums[96 + i];
      }
      StagedPatch<typename V::T>(tile, row, column, ring.staging(warp)).finish(results, 0, {});
    }
    held = next;
  }
}

#endif

template <class V>
__global__ __launch_bounds__(V::threads, 1) void gated_gemm(const Tile* __restrict__ tiles, const TensorMaps* maps,
                                                            const __grid_constant__ LaunchConstants launch) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
  const Ring<V> ring(launch);
  if (warp >= V::warps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    gather_into_ring(ring, tiles, maps, launch);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    gate_from_ring(ring, tiles, launch, warp);
  }
#else
  __trap();
#endif
}

}  // namespace

DeviceKernel gated_gemm_kernel(Arithmetic arithmetic) {
  const auto of = []<class V>(V) { return describe(gated_gemm<V>, V::threads, sizeof(Barriers)); };
  return arithmetic == Arithmetic::f16 ? of(GatedVariant<__half>()) : of(GatedVariant<__nv_bfloat16>());
}

}  // namespace weft::inline v1::detail::gpu
