// The epilogue of half-precision products, which rounds the sums to halves and stores them. Both kinds of tensor core
// instruction, `mma` and `wgmma`, leave a warp with patches of 16 × 64 sums, in which element 4j + 2h + e of lane 4g +
// t is row g + 8h, column 8j + 2t + e.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

inline constexpr int box_row_bytes = 2 * box_side, box_bytes = box_side * box_row_bytes;
inline constexpr int patch_rows = 16, patch_bytes = patch_rows * box_row_bytes;

/// Returns the offset of a chunk of 16 bytes within a box. The same chunk of eight consecutive rows falls in different
/// banks. This layout matches the swizzle of the copy engine (TMA).
__device__ inline int swizzled(int row, int chunk) { return row * box_row_bytes + (chunk ^ (row % 8)) * 16; }

/// Returns this lane's two columns of the bias, or zeros unless there is a bias that is the same for all rows. Kernels
/// fetch the bias before they compute the sums.
__device__ inline ushort2 fetch_bias(const Tile& tile, int column) {
  column += 2 * (threadIdx.x % 32);
  const int count = tile.bias.data && tile.bias.row_stride == 0 ? tile.n - column : 0;
  const std::uint16_t* const from = element_at<std::uint16_t>(tile.bias, 0, column);
  ushort2 pair{0, 0};
  if (count > 0) pair.x = from[0];
  if (count > 1) pair.y = from[tile.bias.column_stride];
  return pair;
}

/// Returns the larger of each pair of packed halves, or NaN if either half is NaN.
template <class T>
__device__ inline std::uint32_t larger_of_pairs(std::uint32_t a, std::uint32_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

/// A fast tanh that is accurate to 11 bits, which is enough for the 8 bits of bf16.
__device__ inline float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Stores a patch by way of `patch_bytes` of shared memory that only the patch's warp uses. A short launch runs this
/// code only once, with a cold instruction cache, so the rare cases are written as small loops.
template <class T>
class StagedPatch {
 public:
  __device__ StagedPatch(const Tile& tile, int row, int column, std::byte* staging)
      : tile_(tile), row_(row), column_(column), staging_(staging) {}

  /// Applies the epilogue to the sums that begin at `32 * patch`, and stores the results.
  template <int Count>
  __device__ __forceinline__ void finish(const float (&sums)[Count], int patch, ushort2 row_bias) const {
    if (row_ >= tile_.m || column_ >= tile_.n) return;
    float2 added[16];
    scale_bias(row_bias, added);
#pragma unroll
    for (int p = 0; p < Count / 32; ++p) {
      if (p == patch) round(sums + 32 * p, added);
    }
    __syncwarp();
    if (tile_.activation > cpu::Activation::relu) [[unlikely]]
      activate_all();
    const int columns = tile_.n - column_;
    if (has_aligned_rows(tile_.c, sizeof(T)) && (columns >= box_side || columns % 8 == 0)) [[likely]] {
      store_chunks();
    } else {
      store_elements();
    }
    __syncwarp();
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }

  /// The place in shared memory of this lane's sums 2i and 2i + 1.
  __device__ std::uint32_t& pair(int i) const {
    const int first = swizzled(lane() / 4, 0) + lane() % 4 * 4;
    return *reinterpret_cast<std::uint32_t*>(staging_ + (first ^ i / 2 * 16) + i % 2 * 8 * box_row_bytes);
  }
  /// The eight results that this lane stores in round i.
  __device__ uint4& chunk(int i) const {
    return *reinterpret_cast<uint4*>(staging_ + swizzled(4 * i + lane() / 8, lane() % 8));
  }
  __device__ std::uint16_t& element(int row, int column) const {
    return *reinterpret_cast<std::uint16_t*>(staging_ + swizzled(row, column / 8) + column % 8 * 2);
  }

  /// Calls `visit(element of the matrix, staged element)` for this lane's share of the patch.
  template <class Void, class Visit>
  __device__ __forceinline__ void for_each_element(const cpu::Matrix<Void>& matrix, Visit visit) const {
    auto* at = element_at<std::uint16_t>(matrix, row_, column_ + lane());
    const int rows = min(tile_.m - row_, patch_rows), left = tile_.n - column_ - lane();
#pragma unroll 2
    for (int r = 0; r < rows; ++r, at += matrix.row_stride) {
      if (left > 0) visit(*in_global(at), element(r, lane()));
      if (left > 32) visit(*in_global(at + 32 * matrix.column_stride), element(r, lane() + 32));
    }
  }

  __device__ __forceinline__ void scale_bias(ushort2 row_bias, float2 (&added)[16]) const {
    const auto scaled = [&](std::uint32_t bits) {
      return float2{tile_.beta * unpack<T>(bits).x, tile_.beta * unpack<T>(bits).y};
    };
    if (tile_.bias.row_stride == 0) [[likely]] {
      const float2 own = scaled(row_bias.x | std::uint32_t{row_bias.y} << 16);
#pragma unroll
      for (int i = 0; i < 16; i += 2) {
        const int holder = 2 * i + lane() % 4;
        added[i] = added[i + 1] = {__shfl_sync(whole_warp, own.x, holder), __shfl_sync(whole_warp, own.y, holder)};
      }
      return;
    }
    for_each_element(tile_.bias, [](std::uint16_t bias, std::uint16_t& staged) { staged = bias; });
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) added[i] = scaled(pair(i));
  }

  __device__ __forceinline__ void round(const float* sums, const float2 (&added)[16]) const {
    const float least = tile_.activation == cpu::Activation::relu ? 0 : -INFINITY;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float x = fmaf(tile_.alpha, sums[2 * i], added[i].x), y = fmaf(tile_.alpha, sums[2 * i + 1], added[i].y);
      pair(i) = larger_of_pairs<T>(pack<T>(x, y), pack<T>(least, least));
    }
  }

  /// Applies the activation to the rounded values, as a separate op in PyTorch would.
  __device__ __forceinline__ void activate_all() const {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      float v[8];
      unpack<T>(chunk(i), v);
      if (std::is_same_v<T, __nv_bfloat16> && tile_.activation == cpu::Activation::tanh) {
        transform(v, rough_tanh);
      } else {
        activate(tile_.activation, v);
      }
      chunk(i) = pack<T>(v);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void store_chunks() const {
    const int row = row_ + lane() / 8, column = column_ + lane() % 8 * 8, rows = column < tile_.n ? tile_.m - row : 0;
    T* to = static_cast<T*>(tile_.c.data) + row * tile_.c.row_stride + column;
    const uint4 chunks[] = {chunk(0), chunk(1), chunk(2), chunk(3)};
#pragma unroll
    for (int i = 0; i < 4; ++i, to += 4 * tile_.c.row_stride) store_if(4 * i < rows, to, chunks[i]);
  }

  __device__ __forceinline__ void store_elements() const {
    for_each_element(tile_.c, [](std::uint16_t& result, std::uint16_t staged) { result = staged; });
  }

  const Tile& tile_;
  int row_, column_;
  std::byte* staging_;
};

}  // namespace weft::inline v1::detail::gpu
