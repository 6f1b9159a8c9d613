// Turns sums into halves in their place. Both kinds of tensor core instruction leave a warp with patches of 16 × 64
// sums, in which element 4j + 2h + e of lane 4g + t is row g + 8h, column 8j + 2t + e.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

inline constexpr int box_row_bytes = 2 * box_side, box_bytes = box_side * box_row_bytes;
inline constexpr int patch_rows = 16, patch_bytes = patch_rows * box_row_bytes;

/// Where 16 bytes of a box lie. Eight rows keep the same chunk in different banks, as the copy engine's swizzle does.
__device__ inline int swizzled(int row, int chunk) { return row * box_row_bytes + (chunk ^ (row % 8)) * 16; }

/// This lane's two columns of a bias that is the same for all rows, else zeros. It is fetched before the sums are.
__device__ inline ushort2 fetch_bias(const Tile& tile, int column) {
  ushort2 pair{0, 0};
  if (!tile.bias.data || tile.bias.row_stride != 0) return pair;
  column += 2 * (threadIdx.x % 32);
  if (column < tile.n) pair.x = *element_at<std::uint16_t>(tile.bias, 0, column);
  if (column + 1 < tile.n) pair.y = *element_at<std::uint16_t>(tile.bias, 0, column + 1);
  return pair;
}

template <class T>
__device__ inline std::uint32_t relu_of_pair(std::uint32_t bits) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(bits) : "r"(0));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(bits) : "r"(0));
  }
  return bits;
}

/// Scales the sums, adds the bias, and rounds them into `staging`.
template <class T>
__device__ __forceinline__ void stage_patch(const Tile& tile, int row, int column, const float* sums, ushort2 bias,
                                            std::byte* staging) {
  const unsigned lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const auto put = [&](int j, int h, float2 added) {
    *reinterpret_cast<std::uint32_t*>(staging + swizzled(g + 8 * h, j) + 4 * t) =
        pack<T>(fmaf(tile.alpha, sums[4 * j + 2 * h], added.x), fmaf(tile.alpha, sums[4 * j + 2 * h + 1], added.y));
  };
  if (tile.bias.row_stride == 0) {
    const float2 own = unpack<T>(bias.x | std::uint32_t{bias.y} << 16);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float2 added{__shfl_sync(whole_warp, tile.beta * own.x, 4 * j + t),
                         __shfl_sync(whole_warp, tile.beta * own.y, 4 * j + t)};
      put(j, 0, added);
      put(j, 1, added);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const auto at = [&](int e) {
      const int r = row + g + 8 * (i % 2), c = column + 8 * (i / 2) + 2 * t + e;
      return tile.beta * static_cast<float>(*element_at<T>(tile.bias, min(r, tile.m - 1), min(c, tile.n - 1)));
    };
    put(i / 2, i % 2, {at(0), at(1)});
  }
}

/// Applies the activation to the rounded values, as PyTorch's separate op would, and stores whole rows at a time.
template <class T>
__device__ __forceinline__ void store_patch(const Tile& tile, int row, int column, std::byte* staging) {
  const unsigned lane = threadIdx.x % 32;
  const auto chunk = [&](int i) -> uint4& {
    return *reinterpret_cast<uint4*>(staging + swizzled(4 * i + lane / 8, lane % 8));
  };
  if (tile.activation > cpu::Activation::relu) {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      float v[8];
      unpack<T>(chunk(i), v);
      activate(tile.activation, v);
      chunk(i) = {pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])};
    }
  }
  const bool rectifies = tile.activation == cpu::Activation::relu;
  const auto finished = [&](std::uint32_t bits) { return rectifies ? relu_of_pair<T>(bits) : bits; };
  const int rows = tile.m - row, columns = tile.n - column;
  if (has_aligned_rows<T>(tile.c) && (columns >= box_side || columns % 8 == 0)) {
    T* const first = static_cast<T*>(tile.c.data) + (row + lane / 8) * tile.c.row_stride + column + lane % 8 * 8;
    const uint4 chunks[] = {chunk(0), chunk(1), chunk(2), chunk(3)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto& [x, y, z, w] = chunks[i];
      if (static_cast<int>(4 * i + lane / 8) < rows && static_cast<int>(lane % 8 * 8) < columns) {
        *in_global(reinterpret_cast<uint4*>(first + 4 * i * tile.c.row_stride)) = {finished(x), finished(y),
                                                                                   finished(z), finished(w)};
      }
    }
    return;
  }
  __syncwarp();
  const int own = 2 * lane;
#pragma unroll 4
  for (int r = 0; r < min(rows, patch_rows); ++r) {
    const std::uint32_t bits =
        finished(*reinterpret_cast<std::uint32_t*>(staging + swizzled(r, lane / 4) + lane % 4 * 4));
    if (own < columns) *element_at<std::uint16_t>(tile.c, row + r, column + own) = bits & 0xffff;
    if (own + 1 < columns) *element_at<std::uint16_t>(tile.c, row + r, column + own + 1) = bits >> 16;
  }
}

/// `staging` is `patch_bytes` of shared memory that only this warp uses.
template <class T>
__device__ __forceinline__ void finish_patch(const Tile& tile, int row, int column, const float* sums, ushort2 bias,
                                             std::byte* staging) {
  if (row >= tile.m || column >= tile.n) return;
  stage_patch<T>(tile, row, column, sums, bias, staging);
  __syncwarp();
  store_patch<T>(tile, row, column, staging);
  __syncwarp();
}

}  // namespace weft::inline v1::detail::gpu
