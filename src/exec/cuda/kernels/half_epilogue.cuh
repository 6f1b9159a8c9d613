// The epilogue of half-precision products, which rounds the sums to halves and stores them. Both kinds of tensor core
// instruction, `mma` and `wgmma`, leave a warp with patches of 16 × 64 sums, in which element 4j + 2h + e of lane 4g +
// t is row g + 8h, column 8j + 2t + e.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

inline constexpr int box_bytes = box_side * box_row_bytes;

/// Returns the offset of a chunk of 16 bytes within a box. The same chunk of eight consecutive rows falls in different
/// banks. This layout matches the swizzle of the copy engine (TMA).
__device__ inline int swizzled(int row, int chunk) { return row * box_row_bytes + (chunk ^ (row % 8)) * 16; }

__device__ inline std::uint16_t& element_of(std::byte* box, unsigned row, unsigned column) {
  return *reinterpret_cast<std::uint16_t*>(box + swizzled(row, column / 8) + column % 8 * 2);
}

/// A lane's two columns of a patch's bias. Each has a register to itself, because packing two halves into one would
/// make the warp wait for their loads at once.
template <class T>
class BiasPair {
 public:
  BiasPair() = default;

  /// Starts to load the columns, which stay zero unless there is a bias that is the same for all rows. Kernels do so
  /// before they compute the sums.
  __device__ BiasPair(const Tile& tile, int column) {
    column += 2 * (threadIdx.x % 32);
    const int count = tile.bias.data && tile.bias.row_stride == 0 ? tile.n - column : 0;
    const T* from = static_cast<const T*>(tile.bias.data) + column * tile.bias.column_stride;
#pragma unroll
    for (int i = 0; i < 2; ++i, from += tile.bias.column_stride) {
      asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, 0; @p ld.global.b%3 %0, [%1]; }"
                   : "+r"(bits_[i])
                   : "l"(from), "r"(count - i), "n"(8 * sizeof(T)));
    }
  }

  __device__ float2 times(float factor) const {
    const auto value = [](std::uint32_t bits) {
      if constexpr (std::is_same_v<T, float>) return __uint_as_float(bits);
      return unpack<T>(bits).x;
    };
    return {factor * value(bits_[0]), factor * value(bits_[1])};
  }

 private:
  std::uint32_t bits_[2] = {};
};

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

/// Does what `activate` does for a curve, but only as exactly as the halves need.
template <class T, int N>
__device__ __forceinline__ void activate_for(cpu::Activation activation, float (&values)[N]) {
  using Kind = cpu::Activation;
  if (activation == Kind::gelu) return transform(values, gelu);
  if (activation == Kind::tanh) {
    // The instruction is accurate to 11 bits, which is enough for the 8 bits of bf16.
    return transform(values, [](float x) {
      if constexpr (std::is_same_v<T, __half>) return tanhf(x);
      asm("tanh.approx.f32 %0, %0;" : "+f"(x));
      return x;
    });
  }
  const bool is_gelu = activation == Kind::gelu_tanh, is_gated = activation != Kind::sigmoid;
  transform(values, [=](float x) {
    constexpr float log2_of_e = 1.44269504F;
    float share = -log2_of_e * (is_gelu ? gelu_gate(x) : x);
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(share));
    return is_gated ? x * share : share;
  });
}

/// Stores a patch by way of `patch_bytes` of shared memory that only the patch's warp uses. A short launch runs this
/// code only once, with a cold instruction cache, so the rare cases are written as small loops.
template <class T>
class StagedPatch {
 public:
  __device__ StagedPatch(const Tile& tile, int row, int column, std::byte* staging)
      : tile_(tile), row_(row), column_(column), staging_(staging) {}

  /// Applies the epilogue to the sums that begin at `32 * patch`, and stores the results. The patch begins within the
  /// tile.
  template <int Count>
  __device__ __forceinline__ void finish(const float (&sums)[Count], int patch, BiasPair<T> row_bias) const {
    const auto scaled = [&](float2 bias) { return float2{tile_.beta * bias.x, tile_.beta * bias.y}; };
    if (tile_.bias.row_stride == 0) [[likely]] {
      const float2 own = row_bias.times(tile_.beta);
      float2 added;
      round(sums, patch, [&](int i) {
        const int holder = 2 * i + lane() % 4;
        if (i % 2 == 0) added = {__shfl_sync(whole_warp, own.x, holder), __shfl_sync(whole_warp, own.y, holder)};
        return added;
      });
    } else {
      stage_bias();
      __syncwarp();
      round(sums, patch, [&](int i) { return scaled(unpack<T>(pair(i))); });
    }
    if (tile_.activation > cpu::Activation::relu) [[unlikely]]
      activate_all();
    __syncwarp();
    if (has_whole_chunks(tile_.c)) [[likely]] {
      store_chunks();
    } else if (tile_.c.column_stride == 1) {
      store_words();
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
  __device__ std::uint16_t& element(int row, int column) const { return element_of(staging_, row, column); }

  template <class Void>
  __device__ bool has_whole_chunks(const cpu::Matrix<Void>& matrix) const {
    const int columns = tile_.n - column_;
    return has_aligned_rows(matrix, sizeof(T)) && (columns >= box_side || columns % 8 == 0);
  }

  __device__ __forceinline__ void stage_bias() const {
    if (has_whole_chunks(tile_.bias)) {
      const int column = column_ + lane() % 8 * 8;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = row_ + 4 * i + lane() / 8;
        start_copy(shared_address(&chunk(i)), element_at<T>(tile_.bias, row, column),
                   row < tile_.m && column < tile_.n);
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
      return;
    }
    const std::uint16_t* from = element_at<std::uint16_t>(tile_.bias, row_, column_ + lane());
    const int rows = min(tile_.m - row_, patch_rows), left = tile_.n - column_ - lane();
#pragma unroll 2
    for (int r = 0; r < rows; ++r, from += tile_.bias.row_stride) {
      if (left > 0) element(r, lane()) = *in_global(from);
      if (left > 32) element(r, lane() + 32) = *in_global(from + 32 * tile_.bias.column_stride);
    }
  }

  /// Stages the patch's results. `bias_of(i)` is the scaled bias of pair i, and is called for each i in turn.
  template <int Count, class Bias>
  __device__ __forceinline__ void round(const float (&sums)[Count], int patch, Bias bias_of) const {
    const float least = tile_.activation == cpu::Activation::relu ? 0 : -INFINITY;
#pragma unroll
    for (int p = 0; p < Count / 32; ++p) {
      if (p != patch) continue;
      std::uint32_t rounded[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const float2 added = bias_of(i);
        const float* const two = sums + 32 * p + 2 * i;
        rounded[i] = pack<T>(fmaf(tile_.alpha, two[0], added.x), fmaf(tile_.alpha, two[1], added.y));
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) pair(i) = larger_of_pairs<T>(rounded[i], pack<T>(least, least));
    }
  }

  /// Applies the activation to the rounded values, as a separate op in PyTorch would.
  __device__ __forceinline__ void activate_all() const {
#pragma unroll 1
    for (int first = 0; first < 16 && column_ + 4 * first < tile_.n; first += 8) {
      float v[16];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float2 two = unpack<T>(pair(first + i));
        v[2 * i] = two.x, v[2 * i + 1] = two.y;
      }
      activate_for<T>(tile_.activation, v);
#pragma unroll
      for (int i = 0; i < 8; ++i) pair(first + i) = pack<T>(v[2 * i], v[2 * i + 1]);
    }
  }

  __device__ __forceinline__ void store_chunks() const {
    const int row = row_ + lane() / 8, column = column_ + lane() % 8 * 8, rows = column < tile_.n ? tile_.m - row : 0;
    T* to = static_cast<T*>(tile_.c.data) + row * tile_.c.row_stride + column;
    const uint4 chunks[] = {chunk(0), chunk(1), chunk(2), chunk(3)};
#pragma unroll
    for (int i = 0; i < 4; ++i, to += 4 * tile_.c.row_stride) store_if(4 * i < rows, to, chunks[i]);
  }

  /// Each lane stores an aligned pair of each row. That may leave a row's first and last element, which come
  /// afterwards.
  __device__ __forceinline__ void store_words() const {
    const int rows = tile_.m - row_, columns = min(tile_.n - column_, box_side);
    std::uint16_t* const corner = element_at<std::uint16_t>(tile_.c, row_, column_);
    const auto head_of = [&](const std::uint16_t* start) -> int {
      return reinterpret_cast<std::uintptr_t>(start) / 2 % 2;
    };
    // Every second row has the same alignment.
#pragma unroll 1
    for (int first = 0; first < 2; ++first) {
      std::uint16_t* to = corner + first * tile_.c.row_stride;
      const int head = head_of(to), own_rows = head + 2 * lane() + 1 < columns ? rows - first : 0;
      const int place = swizzled(first, lane() / 4) + lane() % 4 * 4;
      std::uint32_t words[patch_rows / 2];
#pragma unroll
      for (int r = 0; r < patch_rows; r += 2)
        words[r / 2] = *reinterpret_cast<const std::uint32_t*>(staging_ + (place ^ r % 8 * 16) + r * box_row_bytes);
      if (head > 0) {
#pragma unroll
        for (std::uint32_t& word : words) word = __funnelshift_r(word, __shfl_down_sync(whole_warp, word, 1), 16);
      }
      to += head + 2 * lane();
#pragma unroll
      for (int r = 0; r < patch_rows; r += 2, to += 2 * tile_.c.row_stride) store_if(r < own_rows, to, words[r / 2]);
    }
    const int row = lane() % patch_rows, column = lane() < patch_rows ? 0 : columns - 1;
    std::uint16_t* const to = corner + row * tile_.c.row_stride + column;
    store_if(row < rows && (head_of(to) > 0) == (lane() < patch_rows), to, element(row, column));
  }

  /// Adjacent lanes store adjacent rows, which suits a transposed result.
  __device__ __forceinline__ void store_elements() const {
    const int row = lane() % patch_rows, columns = row_ + row < tile_.m ? min(tile_.n - column_, box_side) : 0;
    std::uint16_t* const to = element_at<std::uint16_t>(tile_.c, row_ + row, column_);
#pragma unroll 4
    for (int column = lane() / patch_rows; column < columns; column += 32 / patch_rows)
      *in_global(to + column * tile_.c.column_stride) = element(row, column);
  }

  const Tile& tile_;
  int row_, column_;
  std::byte* staging_;
};

}  // namespace weft::inline v1::detail::gpu
