// The interface between the schedulers (gemm.cpp, rows.cpp) and the SIMD code (simd.cpp).
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/exec/rows.hpp"

namespace weft::inline v1::detail {

using Index = std::int64_t;

/// The widest register tile has `tile_rows` rows, and narrower tiles have up to `max_tile_rows`, in every instruction
/// set.
inline constexpr int tile_rows = 6, max_tile_rows = 8;

/// Up to this many rows, transposing b costs more than summing across lanes.
inline constexpr int max_dot_rows = 4;

/// A packed b is a sequence of row-major panels of this width, so that each step of k reads one cache line of a panel.
inline constexpr Index panel_columns = 16;

/// A strip of a this deep takes 12 KiB of L1.
inline constexpr Index max_depth = 512;

/// A transposed a is packed this many rows at a time. The rows are padded so that they fall in different cache sets.
inline constexpr Index packed_rows = 24, packed_row_floats = max_depth + 16;

/// The memory into which one thread packs operands.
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
  /// Computes a non-empty region, and meanwhile prefetches the start of `next`, unless `next` is null. An element's
  /// rounding does not depend on the region, so results do not depend on the number of threads.
  void (*multiply)(const cpu::Gemm&, const Region&, const cpu::Gemm* next, GemmWorkspace&);
  /// Computes members from the start of the group for as long as they are small and packed, which saves choosing a
  /// method for each member. Returns the number of members computed.
  std::size_t (*multiply_small)(std::span<const cpu::Gemm>);
  void (*pack)(cpu::Matrix<const float> b, Index k, Index n, float* packed);
  void (*layer_norm)(std::span<const cpu::LayerNorm>);
  void (*softmax)(std::span<const cpu::Softmax>);
  void (*pointwise)(std::span<const cpu::Pointwise>);
};

/// The kernels for each instruction set that this processor supports, best first. Never empty.
std::span<const SimdKernels> all_simd_kernels();

/// Returns the kernels for the named instruction set. If the name is empty or unsupported, returns the best kernels.
const SimdKernels& simd_kernels(std::string_view instruction_set = {});

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// Returns the submatrix that starts at element (i, j). A null matrix stays null.
template <class T>
constexpr cpu::Matrix<T> from(const cpu::Matrix<T>& matrix, Index i, Index j) {
  const Index offset = i * matrix.row_stride + j * matrix.column_stride;
  return {matrix.data ? matrix.data + offset : nullptr, matrix.row_stride, matrix.column_stride};
}

template <class T>
constexpr cpu::Matrix<T> transposed(const cpu::Matrix<T>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// Returns the product cᵀ = bᵀ aᵀ, without any packed operand.
constexpr cpu::Gemm transposed(const cpu::Gemm& g) {
  return {g.n,     g.m,    g.k,         transposed(g.b), transposed(g.a), transposed(g.bias), transposed(g.c),
          g.alpha, g.beta, g.activation};
}

constexpr cpu::Matrix<const float> read_only(const cpu::Matrix<float>& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

}  // namespace weft::inline v1::detail
