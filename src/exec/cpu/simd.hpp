// What the schedulers (gemm.cpp, rows.cpp) and the SIMD code (simd.cpp) know of each other.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/exec/rows.hpp"

namespace weft::inline v1::detail {

using Index = std::int64_t;

/// The height of the widest register tile, and of the narrower ones, for every instruction set.
inline constexpr int tile_rows = 6, max_tile_rows = 8;

/// Up to this many rows, transposing b costs more than summing across lanes.
inline constexpr int max_dot_rows = 4;

/// A packed b is a row of panels this wide, each of them row-major: one cache line for each step of k.
inline constexpr Index panel_columns = 16;

/// A strip of a this deep takes 12 KiB of L1.
inline constexpr Index max_depth = 512;

/// A transposed a is packed this many rows at a time. Their padding keeps them out of each other's cache sets.
inline constexpr Index packed_rows = 24, packed_row_floats = max_depth + 16;

/// One thread's.
struct GemmWorkspace {
  alignas(64) float b[128 * 1024];
  float a[packed_rows * packed_row_floats];
};

/// The part of c in rows [top, bottom) and columns [left, right). `left` starts a panel.
struct Region {
  Index top, bottom, left, right;
};

struct SimdKernels {
  std::string_view instruction_set;
  /// Computes a non-empty region, and meanwhile fetches the start of `next`, if that is not null. An element's rounding
  /// does not depend on the region, so results do not depend on the number of threads.
  void (*multiply)(const cpu::Gemm&, const Region&, const cpu::Gemm* next, GemmWorkspace&);
  /// Computes whole members for as long as they are small and packed, which spares each the search for a method.
  /// Returns how many.
  std::size_t (*multiply_small)(std::span<const cpu::Gemm>);
  void (*pack)(cpu::Matrix<const float> b, Index k, Index n, float* packed);
  void (*layer_norm)(std::span<const cpu::LayerNorm>);
  void (*softmax)(std::span<const cpu::Softmax>);
  void (*pointwise)(std::span<const cpu::Pointwise>);
};

/// Those that this processor runs, best first. Never empty.
std::span<const SimdKernels> all_simd_kernels();

/// The best, unless another is named.
const SimdKernels& simd_kernels(std::string_view instruction_set = {});

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// The matrix that starts at element (i, j). Null stays null.
template <class T>
constexpr cpu::Matrix<T> from(const cpu::Matrix<T>& matrix, Index i, Index j) {
  const Index offset = i * matrix.row_stride + j * matrix.column_stride;
  return {matrix.data ? matrix.data + offset : nullptr, matrix.row_stride, matrix.column_stride};
}

constexpr cpu::Matrix<const float> read_only(const cpu::Matrix<float>& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

}  // namespace weft::inline v1::detail
