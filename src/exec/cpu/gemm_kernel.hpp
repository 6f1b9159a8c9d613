// What the scheduler (gemm.cpp) and the SIMD code (gemm_kernel.cpp) know of each other.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/exec/gemm.hpp"

namespace weft::inline v1::detail {

using Index = std::int64_t;

/// The height of a register tile, for every instruction set.
inline constexpr int tile_rows = 6;

/// Up to this many rows, transposing b costs more than summing across lanes.
inline constexpr int max_dot_rows = 4;

/// The part of c in rows [top, bottom) and columns [left, right).
struct Region {
  Index top, bottom, left, right;
};

struct GemmKernel {
  std::string_view instruction_set;
  /// Computes a non-empty region. An element's rounding does not depend on the region, so results do not depend on
  /// the number of threads.
  void (*multiply)(const cpu::Gemm&, const Region&);
};

/// The kernels that this processor runs, best first. Never empty.
std::span<const GemmKernel> gemm_kernels();

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// The matrix that starts at element (i, j). Null stays null.
template <class T>
constexpr cpu::Matrix<T> from(const cpu::Matrix<T>& matrix, Index i, Index j) {
  const Index offset = i * matrix.row_stride + j * matrix.column_stride;
  return {matrix.data ? matrix.data + offset : nullptr, matrix.row_stride, matrix.column_stride};
}

}  // namespace weft::inline v1::detail
