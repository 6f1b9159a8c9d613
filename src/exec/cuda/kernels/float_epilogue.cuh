// The epilogue of products in f32. A warp stages rows of 64 sums in shared memory, and stores them from there.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

inline constexpr int staging_pitch = 64 + 4;

/// The four columns that a lane stores, out of its warp's 64. The columns are adjacent if the lane can store them with
/// one instruction, and otherwise 16 apart, so that adjacent lanes store adjacent columns.
struct OwnColumns {
  bool are_neighbours;

  __device__ explicit OwnColumns(const Tile& tile)
      : are_neighbours(has_aligned_rows(tile.c, sizeof(float)) && tile.n % 4 == 0) {}
  __device__ int operator[](int e) const {
    return are_neighbours ? threadIdx.x % 16 * 4 + e : threadIdx.x % 16 + 16 * e;
  }

  __device__ __forceinline__ void fetch_bias(const Tile& tile, int row, int column, float (&bias)[4]) const {
#pragma unroll
    for (int e = 0; e < 4; ++e)
      bias[e] = tile.bias.data ? *element_at<float>(tile.bias, row, min(column + (*this)[e], tile.n - 1)) : 0;
  }
};

/// Applies the epilogue to a warp's staged sums and stores them, two rows at a time. Loops keep the code short, which
/// matters because a launch may run this code only once.
__device__ __forceinline__ void finish_rows(const Tile& tile, int row, int rows, int column, const float* staged,
                                            float (&bias)[4]) {
  const OwnColumns own(tile);
  const int end = min(row + rows, tile.m), columns = tile.n - column;
  row += threadIdx.x / 16 % 2;
  staged += threadIdx.x / 16 % 2 * staging_pitch + own[0];
  float* to = element_at<float>(tile.c, row, column + own[0]);
  if (own.are_neighbours && tile.bias.row_stride == 0 && tile.activation <= cpu::Activation::relu) {
    const float least = tile.activation == cpu::Activation::relu ? 0 : -INFINITY;
    if (own[0] >= columns) return;
#pragma unroll 2
    for (; row < end; row += 2, staged += 2 * staging_pitch, to += 2 * tile.c.row_stride) {
      const float4 v = *reinterpret_cast<const float4*>(staged);
      const auto f = [&](float sum, int e) { return larger(fmaf(tile.alpha, sum, tile.beta * bias[e]), least); };
      *in_global(reinterpret_cast<float4*>(to)) = {f(v.x, 0), f(v.y, 1), f(v.z, 2), f(v.w, 3)};
    }
    return;
  }
  const int gap = own[1] - own[0];
#pragma unroll 1
  for (; row < end; row += 2, staged += 2 * staging_pitch, to += 2 * tile.c.row_stride) {
    if (tile.bias.row_stride != 0) own.fetch_bias(tile, row, column, bias);
    float v[4];
#pragma unroll
    for (int e = 0; e < 4; ++e) v[e] = fmaf(tile.alpha, staged[e * gap], tile.beta * bias[e]);
    activate(tile.activation, v);
    if (own.are_neighbours) {
      store_if(own[0] < columns, to, pack<float>(v));
      continue;
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      if (own[e] < columns) *in_global(to + 16 * e * tile.c.column_stride) = v[e];
    }
  }
}

/// Stores the first patch of the tensor cores' sums, and moves the other patches forward. `staging` is
/// `float_staging_bytes` of shared memory that only this warp uses.
template <int Count>
__device__ __forceinline__ void store_first_patch(const Tile& tile, int row, int column, float (&sums)[Count],
                                                  std::byte* staging) {
  // Staging eight rows at a time leaves more shared memory to the operands.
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
  for (int i = 32; i < Count; ++i) sums[i - 32] = sums[i];
}

}  // namespace weft::inline v1::detail::gpu
