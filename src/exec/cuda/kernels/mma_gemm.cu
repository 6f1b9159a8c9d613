// Products in halves or TF32 with any strides and alignment, on the tensor cores of Ampere and later.
#include "exec/cuda/kernels/box_operand.cuh"
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/mma.cuh"
#include "exec/cuda/kernels/split.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int stage_bytes_of(int boxes) { return 2 * boxes * long_box_bytes; }

/// Each step is loaded into one of two or three stages, finished by each warp once its own copies have arrived, and
/// then computed by the whole block. On return, no thread is using any stage.
template <class Load, class Finish, class Compute>
__device__ __forceinline__ void run_pipeline(int stages, int steps, Load load, Finish finish, Compute compute) {
  int filled = 0, ready = 0;
#pragma unroll 1
  for (int step = 1 - stages; step < steps; ++step) {
    if (step >= 0) {
      if (stages == 2) asm volatile("cp.async.wait_group 0;" ::: "memory");
      asm volatile("cp.async.wait_group 1;" ::: "memory");
      __syncwarp();
      finish(step, ready);
      __syncthreads();
    }
    if (step + stages - 1 < steps) load(step + stages - 1, filled);
    asm volatile("cp.async.commit_group;" ::: "memory");
    filled = filled + 1 == stages ? 0 : filled + 1;
    if (step < 0) continue;
    compute(step, ready);
    ready = ready + 1 == stages ? 0 : ready + 1;
  }
  __syncthreads();
}

/// Loads 16 rows and 32 bytes of k, in the order that `mma` needs for its left or right operand. Here and in
/// `multiply_boxes`, a float counts as two values of k.
template <bool IsLeft, bool IsTransposed>
__device__ __forceinline__ uint4 fragment(std::uint32_t box, int row, int depth) {
  const unsigned lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
  const bool low_is_outer = IsLeft != IsTransposed;
  const std::uint32_t own = box + swizzled(lane % 8 + 8 * (low_is_outer ? low : high), low_is_outer ? high : low);
  const std::uint32_t address = (own ^ 2 * (IsTransposed ? row : depth)) + (IsTransposed ? depth : row) * box_row_bytes;
  return load_fragments<IsTransposed>(address);
}

/// Multiplies a box of a by a box of w up to the k of `depths`, and adds the products to the warp's patches, which
/// start at `row`.
template <class T, bool AIsTransposed, bool WIsTransposed, int Count>
__device__ __forceinline__ void multiply_boxes(float (&sums)[Count], std::uint32_t a, int row, std::uint32_t w,
                                               int depths) {
#pragma unroll
  for (int depth = 0; depth < box_side; depth += 16) {
    if (depth > 0 && depth >= depths) break;
    uint4 left[Count / 32], right[4];
#pragma unroll
    for (int i = 0; i < Count / 32; ++i)
      left[i] = rounded_operands<T>(fragment<true, AIsTransposed>(a, row + 16 * i, depth));
#pragma unroll
    for (int j = 0; j < 4; ++j) right[j] = rounded_operands<T>(fragment<false, WIsTransposed>(w, 16 * j, depth));
#pragma unroll
    for (int i = 0; i < Count / 8; ++i) {
      multiply_fragments<T>(&sums[8 * i], left[i / 4], right[i % 4].x, right[i % 4].y);
      multiply_fragments<T>(&sums[8 * i + 4], left[i / 4], right[i % 4].z, right[i % 4].w);
    }
  }
}

/// A tile is `Boxes` boxes high and wide. Each warp has `Boxes` patches, one below the other.
template <class T, int Boxes>
__global__ __launch_bounds__(128 * Boxes, 4 / Boxes) void mma_gemm(const Tile* __restrict__ tiles, const void*,
                                                                   LaunchConstants launch) {
  extern __shared__ __align__(128) std::byte boxes[];
  using Operand = BoxOperand<T, 128 * Boxes>;
  constexpr int stage_bytes = stage_bytes_of(Boxes), step_depth = Operand::width;
  int shared_bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
  const int warp = threadIdx.x / 32, row = warp % 4 * Boxes * patch_rows, column = warp / 4 * box_side;
  for (int index = blockIdx.x; index >= 0;) {
    const bool is_first = index == static_cast<int>(blockIdx.x);
    const Tile tile = tiles[index];
    prefetch_tile(tiles, tile.next);
    Operand a(tiles[index].a, tile.m, tile.k), w(tiles[index].w, tile.n, tile.k);
    if (is_first) await_earlier_kernels();
    a.fetch_end();
    w.fetch_end();
    const BiasPair<T> bias(tile, column);
    float sums[32 * Boxes] = {};
    const auto for_each_box = [&](auto visit) {
      return [&, visit](int step, int stage) {
#pragma unroll
        for (int i = 0; i < Boxes; ++i) {
          visit(a, boxes + stage * stage_bytes + i * long_box_bytes, i * box_side, step * step_depth);
          visit(w, boxes + stage * stage_bytes + (Boxes + i) * long_box_bytes, i * box_side, step * step_depth);
        }
      };
    };
    const auto load = for_each_box([](const auto& operand, auto... box) { operand.load(box...); });
    const auto finish = for_each_box([](const auto& operand, auto... box) { operand.shift_into_place(box...); });
    const auto compute = [&](int step, int stage) {
      if (row >= tile.m || column >= tile.n) return;
      const int depths = min(tile.k - step * step_depth, step_depth) * (box_side / step_depth);
      const std::uint32_t start = shared_address(boxes) + stage * stage_bytes;
      const std::uint32_t a_box = start + row / box_side * long_box_bytes,
                          w_box = start + (Boxes + warp / 4) * long_box_bytes;
      if (!a.is_transposed() && !w.is_transposed()) [[likely]] {
        multiply_boxes<T, false, false>(sums, a_box, row % box_side, w_box, depths);
      } else if (!a.is_transposed()) {
        multiply_boxes<T, false, true>(sums, a_box, row % box_side, w_box, depths);
      } else if (!w.is_transposed()) {
        multiply_boxes<T, true, false>(sums, a_box, row % box_side, w_box, depths);
      } else {
        multiply_boxes<T, true, true>(sums, a_box, row % box_side, w_box, depths);
      }
    };
    run_pipeline(shared_bytes < 3 * stage_bytes ? 2 : 3, (tile.k + step_depth - 1) / step_depth, load, finish, compute);
    // The tile is read again, so that it occupies no registers during the main loop.
    asm volatile("" : "+r"(index));
    const Tile finished = tiles[index];
    index = finished.next;
    if (row < finished.m && column < finished.n && (Boxes > 1 || gather_parts(finished, launch, sums))) {
#pragma unroll 1
      for (int i = 0; i < Boxes && row + i * patch_rows < finished.m; ++i) {
        if constexpr (sizeof(T) == 4) {
          store_first_patch(finished, row + i * patch_rows, column, sums, boxes + warp * float_staging_bytes);
        } else {
          StagedPatch<T>(finished, row + i * patch_rows, column, boxes + warp * patch_bytes).finish(sums, i, bias);
        }
      }
    }
    if (index >= 0) __syncthreads();
  }
}

template <int Boxes>
DeviceKernel mma_gemm_of(Arithmetic arithmetic, bool all_in_chunks, int most_shared_bytes) {
  // Copies of less than a chunk pass through the L1 cache, which needs the room more than a third stage does.
  const int stages = all_in_chunks && 3 * stage_bytes_of(Boxes) <= most_shared_bytes ? 3 : 2;
  return describe(arithmetic == Arithmetic::f16    ? mma_gemm<__half, Boxes>
                  : arithmetic == Arithmetic::bf16 ? mma_gemm<__nv_bfloat16, Boxes>
                                                   : mma_gemm<float, Boxes>,
                  128 * Boxes, stages * stage_bytes_of(Boxes));
}

}  // namespace

DeviceKernel mma_gemm_kernel(TileKind kind, Arithmetic arithmetic, bool all_in_chunks, int most_shared_bytes) {
  return (kind == TileKind::small ? mma_gemm_of<1> : mma_gemm_of<2>)(arithmetic, all_in_chunks, most_shared_bytes);
}

}  // namespace weft::inline v1::detail::gpu
