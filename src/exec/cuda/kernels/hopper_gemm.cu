// Products of aligned halves on Hopper. One producer thread has the copy engine (TMA) fill a ring of stages, and runs
// ahead into the next tiles. Two consumer warpgroups each multiply 64 rows by all of the tile's columns.
#include "exec/cuda/kernels/hopper.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int ring_stages = 4, ring_stage_bytes = 6 * box_bytes, multiplying_warps = 8, swizzle_period = 1024;

struct Ring {
  std::byte stages[ring_stages][ring_stage_bytes];
  std::byte staging[multiplying_warps][patch_bytes];
  Barrier filled[ring_stages], emptied[ring_stages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct RingPosition {
  int stage = 0, lap = 0;

  __device__ void advance() {
    if (++stage < ring_stages) return;
    stage = 0;
    lap ^= 1;
  }
};

__device__ inline int boxes_in(int length) { return (length + box_side - 1) / box_side; }

/// The producer's warp initialises the barriers, and continues without waiting. The consumer warps wait for the
/// initialisation in `await_ring`, as late as they can.
__device__ inline void announce_ring(Ring& ring) {
  if (threadIdx.x % 32 == 0) {
#pragma unroll
    for (int stage = 0; stage < ring_stages; ++stage) {
      ring.filled[stage].init(1);
      ring.emptied[stage].init(multiplying_warps);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  asm volatile("bar.arrive 1, %0;" ::"n"(32 * (multiplying_warps + 1)) : "memory");
}
__device__ inline void await_ring() { asm volatile("bar.sync 1, %0;" ::"n"(32 * (multiplying_warps + 1)) : "memory"); }

/// Acquires and prefetches the tensor maps of a member's a and w, and returns the pair.
__device__ inline const TensorMap* acquire_maps(const TensorMap* maps, int member) {
  const TensorMap* const pair = maps + 2 * member;
  pair[0].acquire();
  pair[1].acquire();
  pair[0].prefetch();
  pair[1].prefetch();
  return pair;
}

template <bool IsTransposed>
__device__ __forceinline__ void fill_ring(Ring& ring, const Tile* tiles, const TensorMap* maps) {
  int member = blockIdx.x;
  const TensorMap* a = acquire_maps(maps, member);
  Tile tile = tiles[blockIdx.x];
  announce_ring(ring);
  if (threadIdx.x % 32 != 0) return;
  for (RingPosition at;; tile = tiles[tile.next]) {
    if (tile.member != member) a = acquire_maps(maps, member = tile.member);
    const TensorMap* const w = a + 1;
    await_earlier_kernels();
    const int high = boxes_in(tile.m), wide = boxes_in(tile.n);
    for (int depth = 0; depth < tile.k; depth += box_side, at.advance()) {
      ring.emptied[at.stage].wait(at.lap ^ 1);
      Barrier& filled = ring.filled[at.stage];
      filled.arrive_and_expect((high + wide) * box_bytes);
      const std::uint32_t start = shared_address(ring.stages[at.stage]);
      for (int i = 0; i < high; ++i) a->load(start + i * box_bytes, depth, tile.row + i * box_side, filled);
      for (int i = 0; i < wide; ++i) {
        const int column = tile.column + i * box_side;
        w->load(start + (2 + i) * box_bytes, IsTransposed ? column : depth, IsTransposed ? depth : column, filled);
      }
    }
    if (tile.next < 0) return;
  }
}

__device__ inline void release(Ring& ring, int stage) {
  if (threadIdx.x % 32 == 0) ring.emptied[stage].arrive();
}

template <class T, int Patches, bool IsTransposed>
__device__ __forceinline__ void multiply_tile(Ring& ring, RingPosition& at, int steps, int group, float (&sums)[128]) {
  int previous = -1;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, at.advance()) {
    ring.filled[at.stage].wait(at.lap);
    const std::uint32_t start = shared_address(ring.stages[at.stage]);
    const std::uint64_t a = box_descriptor(start + group * box_bytes), w = box_descriptor(start + 2 * box_bytes);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int depth = 0; depth < box_side; depth += 16)
      start_product<T, Patches, IsTransposed>(sums, a + depth * 2 / 16,
                                              w + depth * (IsTransposed ? box_row_bytes : 2) / 16);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (previous >= 0) release(ring, previous);
    previous = at.stage;
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
  release(ring, previous);
}

template <class T, bool IsTransposed>
__device__ __forceinline__ void empty_ring(Ring& ring, const Tile* tiles, int warp) {
  RingPosition at;
  const int group = warp / 4;
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    if (index == static_cast<int>(blockIdx.x)) await_ring();
    index = tile.next;
    await_earlier_kernels();
    // The compiler overlaps products only if it can see that all threads of a warp take the same branches.
    const auto uniform = [](int value) { return __shfl_sync(whole_warp, value, 0); };
    const int steps = uniform(boxes_in(tile.k)), patches = uniform(group * box_side < tile.m ? boxes_in(tile.n) : 0);
    if (patches == 0) {
      for (int step = 0; step < steps; ++step, at.advance()) {
        ring.filled[at.stage].wait(at.lap);
        __syncwarp();
        release(ring, at.stage);
      }
      continue;
    }
    ushort2 bias[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) bias[p] = fetch_bias(tile, p * box_side);
    float sums[128] = {};
    pin(sums);
    if (patches == 4) {
      multiply_tile<T, 4, IsTransposed>(ring, at, steps, group, sums);
    } else if (patches == 3) {
      multiply_tile<T, 3, IsTransposed>(ring, at, steps, group, sums);
    } else if (patches == 2) {
      multiply_tile<T, 2, IsTransposed>(ring, at, steps, group, sums);
    } else {
      multiply_tile<T, 1, IsTransposed>(ring, at, steps, group, sums);
    }
#pragma unroll 1
    for (int p = 0; p < patches; ++p) {
      StagedPatch<T>(tile, warp * patch_rows, p * box_side, ring.staging[warp]).finish(sums, p, bias[0]);
      bias[0] = bias[1], bias[1] = bias[2], bias[2] = bias[3];
    }
  }
}

#endif

template <class T, bool IsTransposed>
__global__ __launch_bounds__(384, 1) void hopper_gemm(const Tile* __restrict__ tiles, const TensorMap* maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte unaligned[];
  Ring& ring = *reinterpret_cast<Ring*>(unaligned + -shared_address(unaligned) % swizzle_period);
  const int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
  if (warp >= multiplying_warps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == multiplying_warps) fill_ring<IsTransposed>(ring, tiles, maps);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    empty_ring<T, IsTransposed>(ring, tiles, warp);
  }
#else
  __trap();
#endif
}

template <class T>
DeviceKernel hopper_gemm_of(bool w_is_transposed) {
  return describe(w_is_transposed ? hopper_gemm<T, true> : hopper_gemm<T, false>, 384, sizeof(Ring) + swizzle_period);
}

}  // namespace

DeviceKernel hopper_gemm_kernel(Arithmetic arithmetic, bool w_is_transposed) {
  return arithmetic == Arithmetic::f16 ? hopper_gemm_of<__half>(w_is_transposed)
                                       : hopper_gemm_of<__nv_bfloat16>(w_is_transposed);
}

}  // namespace weft::inline v1::detail::gpu
