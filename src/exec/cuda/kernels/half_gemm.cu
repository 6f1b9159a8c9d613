// Products of halves with any strides and alignment, on the tensor cores of Ampere and later.
#include "exec/cuda/kernels/half_epilogue.cuh"
#include "exec/cuda/kernels/mma.cuh"
#include "exec/cuda/kernels/split.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int half_stages = 3;

/// Loads a or w into boxes in shared memory. A box keeps the operand's own orientation, so a transposed operand is
/// copied as fast as any other.
template <int Threads>
class HalfOperand {
 public:
  __device__ HalfOperand(const cpu::Matrix<const void>& matrix, int rows, int depth)
      : is_transposed_(matrix.row_stride == 1 && matrix.column_stride != 1),
        stored_(is_transposed_ ? cpu::Matrix<const void>{matrix.data, matrix.column_stride, 1} : matrix),
        outers_(is_transposed_ ? depth : rows),
        inners_(is_transposed_ ? rows : depth),
        misalignment_(stored_.column_stride != 1
                          ? 2
                          : (reinterpret_cast<std::uintptr_t>(stored_.data) | 2 * stored_.row_stride) % 16) {}

  /// Fills the box that begins at `row` and `depth`, with zeros beyond the operand's edges up to a multiple of 16.
  __device__ __forceinline__ void load(std::byte* box, int row, int depth) const {
    const int outer = is_transposed_ ? depth : row, inner = is_transposed_ ? row : depth;
    const int outers = outers_ - outer, inners = inners_ - inner;
    if (outers <= 0 || inners <= 0) return;
    const auto* const corner = element_at<std::uint16_t>(stored_, outer, inner);
    // Pieces are read whole, so a piece that crosses the operand's edge could reach outside the allocation.
    const int odd_bytes = misalignment_ | 2 * min(inners, box_side);
    if (odd_bytes % 16 == 0) [[likely]]
      return load_chunks(box, corner, outers, inners);
    if (odd_bytes % 8 == 0) return load_pieces<8>(box, corner, outers, inners);
    if (odd_bytes % 4 == 0) return load_pieces<4>(box, corner, outers, inners);
    load_elements(box, corner, outers, inners);
  }

  __device__ bool is_transposed() const { return is_transposed_; }

 private:
  __device__ __forceinline__ void load_chunks(std::byte* box, const std::uint16_t* corner, int outers,
                                              int inners) const {
    const int chunk = threadIdx.x % 8, first = threadIdx.x / 8;
    const std::uint32_t to = shared_address(box) + swizzled(first, chunk);
    const std::uint16_t* const from = corner + first * stored_.row_stride + 8 * chunk;
#pragma unroll
    for (int r = 0; r < box_side; r += Threads / 8)
      start_copy(to + r * box_row_bytes, from + r * stored_.row_stride, first + r < outers && 8 * chunk < inners);
  }

  /// Spreads the threads over rows in pieces of `Bytes`. Short rows take fewer threads, so that a box takes fewer
  /// passes.
  template <int Bytes>
  struct Spread {
    int rows_per_pass, row, inner, end;

    __device__ Spread(int outers, int inners) {
      const int shift = (inners > 32 ? 5 : inners > 16 ? 4 : 3) - Bytes / 8;
      rows_per_pass = Threads >> shift;
      row = threadIdx.x >> shift;
      inner = (threadIdx.x & ((1 << shift) - 1)) * Bytes / 2;
      end = min((outers + 15) / 16 * 16, box_side);
    }
    __device__ int offset(int r) const { return swizzled(r, inner / 8) + inner % 8 * 2; }
  };

  template <int Bytes>
  __device__ __forceinline__ void load_pieces(std::byte* box, const std::uint16_t* corner, int outers,
                                              int inners) const {
    const Spread<Bytes> own(outers, inners);
    const std::uint16_t* from = corner + own.row * stored_.row_stride + own.inner;
    const int filled = own.inner < inners ? outers : 0;
#pragma unroll 2
    for (int r = own.row; r < own.end; r += own.rows_per_pass, from += own.rows_per_pass * stored_.row_stride) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(box) + own.offset(r)),
                   "l"(from), "n"(Bytes), "r"(r < filled ? Bytes : 0));
    }
  }

  /// Copies through registers, since no asynchronous copy is as small as a half.
  __device__ __forceinline__ void load_elements(std::byte* box, const std::uint16_t* corner, int outers,
                                                int inners) const {
    constexpr int passes = box_side * 32 / Threads, batch = passes / 4;
    const Spread<4> own(outers, inners);
    const std::uint16_t* from = corner + own.row * stored_.row_stride + own.inner * stored_.column_stride;
    const int low_rows = own.inner < inners ? min(outers, box_side) : 0,
              high_rows = own.inner + 1 < inners ? low_rows : 0;
    std::uint32_t low[passes], high[passes];
#pragma unroll
    for (int i = 0; i < passes; ++i, from += own.rows_per_pass * stored_.row_stride) {
      if (i % batch == 0 && i * own.rows_per_pass >= own.end) break;
      const int r = own.row + i * own.rows_per_pass;
      low[i] = r < low_rows ? *in_global(from) : 0;
      high[i] = r < high_rows ? *in_global(from + stored_.column_stride) : 0;
    }
#pragma unroll
    for (int i = 0; i < passes; ++i) {
      if (i % batch == 0 && i * own.rows_per_pass >= own.end) break;
      *reinterpret_cast<std::uint32_t*>(box + own.offset(own.row + i * own.rows_per_pass)) = low[i] | high[i] << 16;
    }
  }

  bool is_transposed_;
  cpu::Matrix<const void> stored_;
  int outers_, inners_;
  /// The low bits of the addresses at which rows begin, or 2 if the rows are not contiguous.
  int misalignment_;
};

/// Loads the 16 × 16 matrix at `row` and `depth` as four 8 × 8 matrices, in the order that `mma` needs for its left or
/// right operand.
template <bool IsLeft, bool IsTransposed>
__device__ __forceinline__ uint4 fragment(std::uint32_t box, int row, int depth) {
  const unsigned lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
  const bool low_is_outer = IsLeft != IsTransposed;
  const std::uint32_t own = box + swizzled(lane % 8 + 8 * (low_is_outer ? low : high), low_is_outer ? high : low);
  const std::uint32_t address = (own ^ 2 * (IsTransposed ? row : depth)) + (IsTransposed ? depth : row) * box_row_bytes;
  uint4 f;
  if constexpr (IsTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address));
  }
  return f;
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
    for (int i = 0; i < Count / 32; ++i) left[i] = fragment<true, AIsTransposed>(a, row + 16 * i, depth);
#pragma unroll
    for (int j = 0; j < 4; ++j) right[j] = fragment<false, WIsTransposed>(w, 16 * j, depth);
#pragma unroll
    for (int i = 0; i < Count / 8; ++i) {
      multiply_fragments<T>(&sums[8 * i], left[i / 4], right[i % 4].x, right[i % 4].y);
      multiply_fragments<T>(&sums[8 * i + 4], left[i / 4], right[i % 4].z, right[i % 4].w);
    }
  }
}

/// A tile is `Boxes` boxes high and wide. Each warp has `Boxes` patches, one below the other.
template <class T, int Boxes>
__global__ __launch_bounds__(128 * Boxes, 4 / Boxes) void half_gemm(const Tile* __restrict__ tiles, const void*,
                                                                    LaunchConstants launch) {
  extern __shared__ __align__(128) std::byte boxes[];
  constexpr int stage_bytes = 2 * Boxes * box_bytes;
  const int warp = threadIdx.x / 32, row = warp % 4 * Boxes * patch_rows, column = warp / 4 * box_side;
  for (int index = blockIdx.x; index >= 0;) {
    const bool is_first = index == static_cast<int>(blockIdx.x);
    const Tile tile = tiles[index];
    index = tile.next;
    prefetch_tile(tiles, index);
    const HalfOperand<128 * Boxes> a(tile.a, tile.m, tile.k), w(tile.w, tile.n, tile.k);
    if (is_first) await_earlier_kernels();
    const BiasPair<T> bias = fetch_bias<T>(tile, column);
    float sums[32 * Boxes] = {};
    const auto load = [&](int step, int stage) {
#pragma unroll
      for (int i = 0; i < Boxes; ++i) {
        a.load(boxes + stage * stage_bytes + i * box_bytes, i * box_side, step * box_side);
        w.load(boxes + stage * stage_bytes + (Boxes + i) * box_bytes, i * box_side, step * box_side);
      }
    };
    const auto compute = [&](int step, int stage) {
      if (row >= tile.m || column >= tile.n) return;
      const int depths = tile.k - step * box_side;
      const std::uint32_t start = shared_address(boxes) + stage * stage_bytes;
      const std::uint32_t a_box = start + row / box_side * box_bytes, w_box = start + (Boxes + warp / 4) * box_bytes;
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
    run_pipeline<half_stages>((tile.k + box_side - 1) / box_side, load, compute);
    if (row < tile.m && (Boxes > 1 || gather_parts(tile, launch, sums))) {
#pragma unroll 1
      for (int i = 0; i < Boxes; ++i)
        StagedPatch<T>(tile, row + i * patch_rows, column, boxes + warp * patch_bytes).finish(sums, i, bias);
    }
    if (index >= 0) __syncthreads();
  }
}

template <int Boxes>
DeviceKernel half_gemm_of(Arithmetic arithmetic) {
  return describe(arithmetic == Arithmetic::f16 ? half_gemm<__half, Boxes> : half_gemm<__nv_bfloat16, Boxes>,
                  128 * Boxes, half_stages * 2 * Boxes * box_bytes);
}

}  // namespace

DeviceKernel half_gemm_kernel(TileKind kind, Arithmetic arithmetic) {
  return kind == TileKind::small ? half_gemm_of<1>(arithmetic) : half_gemm_of<2>(arithmetic);
}

}  // namespace weft::inline v1::detail::gpu
