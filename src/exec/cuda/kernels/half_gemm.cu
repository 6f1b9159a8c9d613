// Products of halves with any strides and alignment, on the tensor cores of Ampere and later.
#include "exec/cuda/kernels/half_epilogue.cuh"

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
        is_aligned_(has_aligned_rows(stored_, sizeof(std::uint16_t))) {}

  /// Fills the box that begins at `row` and `depth`, with zeros beyond the operand's edges.
  __device__ __forceinline__ void load(std::byte* box, int row, int depth) const {
    const int outer = is_transposed_ ? depth : row, inner = is_transposed_ ? row : depth;
    const int outers = outers_ - outer, inners = inners_ - inner;
    if (outers <= 0 || inners <= 0) return;
    const auto* const corner = element_at<std::uint16_t>(stored_, outer, inner);
    // Chunks are read whole, so a chunk that crosses the operand's edge could reach outside the allocation.
    if (is_aligned_ && min(inners, box_side) % 8 == 0) [[likely]]
      return load_chunks(box, corner, outers, inners);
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

  /// Copies through registers, since no asynchronous copy is as small as a half.
  __device__ __forceinline__ void load_elements(std::byte* box, const std::uint16_t* corner, int outers,
                                                int inners) const {
    constexpr int warps = Threads / 32, count = box_side / warps;
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32;
    const std::uint16_t* from = corner + first * stored_.row_stride + 2 * lane * stored_.column_stride;
    std::uint32_t low[count], high[count];
#pragma unroll
    for (int i = 0; i < count; ++i, from += warps * stored_.row_stride) {
      const bool is_inside = first + i * warps < outers;
      low[i] = is_inside && 2 * lane < inners ? *in_global(from) : 0;
      high[i] = is_inside && 2 * lane + 1 < inners ? *in_global(from + stored_.column_stride) : 0;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      *reinterpret_cast<std::uint32_t*>(box + swizzled(first + i * warps, lane / 4) + lane % 4 * 4) =
          low[i] | high[i] << 16;
    }
  }

  bool is_transposed_;
  cpu::Matrix<const void> stored_;
  int outers_, inners_;
  bool is_aligned_;
};

template <class T>
__device__ __forceinline__ void multiply(float* sums, uint4 a, std::uint32_t b0, std::uint32_t b1) {
#define WEFT_MMA(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    WEFT_MMA("f16");
  } else {
    WEFT_MMA("bf16");
  }
#undef WEFT_MMA
}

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

/// Multiplies a box of a by a box of w, and adds the products to the warp's patches, which start at `row`.
template <class T, bool AIsTransposed, bool WIsTransposed, int Count>
__device__ __forceinline__ void multiply_boxes(float (&sums)[Count], std::uint32_t a, int row, std::uint32_t w) {
#pragma unroll
  for (int depth = 0; depth < box_side; depth += 16) {
    uint4 left[Count / 32], right[4];
#pragma unroll
    for (int i = 0; i < Count / 32; ++i) left[i] = fragment<true, AIsTransposed>(a, row + 16 * i, depth);
#pragma unroll
    for (int j = 0; j < 4; ++j) right[j] = fragment<false, WIsTransposed>(w, 16 * j, depth);
#pragma unroll
    for (int i = 0; i < Count / 8; ++i) {
      multiply<T>(&sums[8 * i], left[i / 4], right[i % 4].x, right[i % 4].y);
      multiply<T>(&sums[8 * i + 4], left[i / 4], right[i % 4].z, right[i % 4].w);
    }
  }
}

/// A tile is `Boxes` boxes high and wide. Each warp has `Boxes` patches, one below the other.
template <class T, int Boxes>
__global__ __launch_bounds__(128 * Boxes, 4 / Boxes) void half_gemm(const Tile* __restrict__ tiles, const void*) {
  extern __shared__ __align__(128) std::byte boxes[];
  constexpr int stage_bytes = 2 * Boxes * box_bytes;
  const int warp = threadIdx.x / 32, row = warp % 4 * Boxes * patch_rows, column = warp / 4 * box_side;
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    index = tile.next;
    const HalfOperand<128 * Boxes> a(tile.a, tile.m, tile.k), w(tile.w, tile.n, tile.k);
    await_earlier_kernels();
    const ushort2 bias = fetch_bias(tile, column);
    float sums[32 * Boxes] = {};
    const auto load = [&](int step, int stage) {
#pragma unroll
      for (int i = 0; i < Boxes; ++i) {
        a.load(boxes + stage * stage_bytes + i * box_bytes, i * box_side, step * box_side);
        w.load(boxes + stage * stage_bytes + (Boxes + i) * box_bytes, i * box_side, step * box_side);
      }
    };
    const auto compute = [&](int, int stage) {
      if (row >= tile.m || column >= tile.n) return;
      const std::uint32_t start = shared_address(boxes) + stage * stage_bytes;
      const std::uint32_t a_box = start + row / box_side * box_bytes, w_box = start + (Boxes + warp / 4) * box_bytes;
      if (!a.is_transposed() && !w.is_transposed()) [[likely]] {
        multiply_boxes<T, false, false>(sums, a_box, row % box_side, w_box);
      } else if (!a.is_transposed()) {
        multiply_boxes<T, false, true>(sums, a_box, row % box_side, w_box);
      } else if (!w.is_transposed()) {
        multiply_boxes<T, true, false>(sums, a_box, row % box_side, w_box);
      } else {
        multiply_boxes<T, true, true>(sums, a_box, row % box_side, w_box);
      }
    };
    run_pipeline<half_stages>((tile.k + box_side - 1) / box_side, load, compute);
#pragma unroll 1
    for (int i = 0; i < Boxes; ++i)
      StagedPatch<T>(tile, row + i * patch_rows, column, boxes + warp * patch_bytes).finish(sums, i, bias);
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
