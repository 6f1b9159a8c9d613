// The interface between the schedulers (gemm.cpp, rows.cpp) and the SIMD code (simd.cpp).
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "exec/cpu/row_simd.hpp"

// Two kinds of target are disabled. SSSE3 and the targets after AVX-512 add nothing for f32. Targets whose vector size
// is unknown at compile time cannot form a register tile.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif

namespace weft::inline v1::detail {

/// The widest register tile has `tile_rows` rows, and narrower tiles have up to `max_tile_rows`, in every instruction
/// set.
inline constexpr int tile_rows = 6, max_tile_rows = 8;

/// Up to this many rows, transposing b costs more than summing across lanes.
inline constexpr int max_dot_rows = 4;

/// A packed b is a sequence of row-major panels of this width, so that each step of k reads one cache line of a panel.
inline constexpr Index panel_columns = 16;

/// The most steps of k that a tile takes at once. A strip of a this deep takes 12 KiB of L1.
inline constexpr Index max_depth = 512;

/// The bits of a bf16 and of an f16.
struct BFloat16 {
  std::uint16_t bits;
};
struct Float16 {
  std::uint16_t bits;
};

constexpr bool has_tuned_kernels(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f32; }

/// `item_size` for the three dtypes that have tuned kernels, without a look-up.
constexpr Index bytes_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

/// Returns the one of three alternatives that is meant for `dtype`.
template <class T>
constexpr T for_dtype(DType dtype, T f32, T bf16, T f16) {
  return dtype == DType::f32 ? f32 : dtype == DType::bf16 ? bf16 : f16;
}

/// One product, in the most general form that the kernels compute. `cpu::RoutedGemm` explains the last three fields.
struct GemmJob : cpu::AnyGemm {
  DType dtype = DType::f32, c_dtype = DType::f32;
  const std::int32_t *gather = nullptr, *scatter = nullptr;
  const float* row_weights = nullptr;
};

/// The memory in which one thread keeps f32 copies of parts of the matrices.
struct GemmWorkspace {
  /// The most rows of a that are copied at a time.
  static constexpr Index rows = 24;

  alignas(64) float b[128 * 1024];
  float a[rows * (max_depth + 16)];
  float sums[32 * 1024];
  float bias[1024];
};

/// The part of c in rows [top, bottom) and columns [left, right). `left` starts a panel.
struct Region {
  Index top, bottom, left, right;
};

template <class T>
using MultiplySmall = std::size_t (*)(std::span<const cpu::BasicGemm<T>>, GemmWorkspace&);

struct SimdKernels {
  std::string_view instruction_set;
  /// Computes a non-empty region, and meanwhile prefetches the start of `next`, unless `next` is null. An element's
  /// rounding does not depend on the region, so results do not depend on the number of threads.
  void (*multiply)(const GemmJob&, const Region&, const GemmJob* next, GemmWorkspace&);
  /// Computes f32 members from the start of the group for as long as they are small, which saves choosing a
  /// method for each member. Returns the number of members computed.
  std::tuple<MultiplySmall<float>, MultiplySmall<void>> multiply_small;
  void (*pack)(DType, cpu::Matrix<const void> b, Index k, Index n, void* packed);
  RowKernels rows;
};

/// The kernels for each instruction set that this processor supports, best first. Never empty.
std::span<const SimdKernels> all_simd_kernels();

/// Returns the kernels for the named instruction set. If the name is empty or unsupported, returns the best kernels.
const SimdKernels& simd_kernels(std::string_view instruction_set = {});

/// The sizes in bytes of one core's first-level and second-level data caches.
struct CacheSizes {
  Index first, second;
};
const CacheSizes& cache_sizes();

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

constexpr Index round_up(Index size, Index multiple) { return ceil_div(size, multiple) * multiple; }

/// Whether a packed b is a sequence of columns, for dot products. Panels of a few long columns would be mostly padding.
constexpr bool packs_as_columns(Index k, Index n) { return k >= (n <= max_dot_rows ? 32 : 128) && n <= 12; }

/// Returns the submatrix that starts at element (i, j). A null matrix stays null.
template <class T>
constexpr cpu::Matrix<T> from(const cpu::Matrix<T>& matrix, Index i, Index j) {
  const Index offset = i * matrix.row_stride + j * matrix.column_stride;
  return {matrix.data ? matrix.data + offset : nullptr, matrix.row_stride, matrix.column_stride};
}

/// Returns the address that is `count` elements of `dtype` after `data`. A null address stays null.
template <class Void>
Void* advanced(Void* data, Index count, DType dtype) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return data ? static_cast<Byte*>(data) + count * bytes_of(dtype) : nullptr;
}

template <class Void>
cpu::Matrix<Void> from(const cpu::Matrix<Void>& matrix, Index i, Index j, DType dtype) {
  return {advanced(matrix.data, i * matrix.row_stride + j * matrix.column_stride, dtype), matrix.row_stride,
          matrix.column_stride};
}

/// Converts between a typed matrix and a matrix of `void`.
template <class To, class From>
constexpr cpu::Matrix<To> matrix_cast(const cpu::Matrix<From>& matrix) {
  return {static_cast<To*>(matrix.data), matrix.row_stride, matrix.column_stride};
}

template <class T>
constexpr GemmJob job_of(const cpu::BasicGemm<T>& g, DType dtype) {
  return {{g.m, g.n, g.k, matrix_cast<const void>(g.a), matrix_cast<const void>(g.b), matrix_cast<const void>(g.bias),
           matrix_cast<void>(g.c), g.alpha, g.beta, g.activation, g.packed_b},
          dtype,
          dtype};
}

template <class T>
constexpr cpu::Matrix<T> transposed(const cpu::Matrix<T>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// Returns the product cᵀ = bᵀ aᵀ, without any packed operand.
template <class T>
constexpr cpu::BasicGemm<T> transposed(const cpu::BasicGemm<T>& g) {
  return {g.n,     g.m,    g.k,         transposed(g.b), transposed(g.a), transposed(g.bias), transposed(g.c),
          g.alpha, g.beta, g.activation};
}

/// Whether computing cᵀ = bᵀ aᵀ is faster. The kernels vectorise along the rows of c, or along k if there are very few
/// rows.
constexpr bool faster_transposed(const GemmJob& g) {
  if (g.gather || g.scatter || g.row_weights) return false;
  if (std::min(g.m, g.n) <= max_dot_rows && g.a.column_stride == 1 && g.b.row_stride == 1) return g.n < g.m;
  return g.c.row_stride == 1 && (g.n == 1 || (g.c.column_stride != 1 && g.m > 1));
}

/// Turns a product into the form in which it is computed fastest.
[[gnu::always_inline]] constexpr void orient(GemmJob& g) {
  g.k = std::max<Index>(g.k, 0);
  if (g.packed_b && !packs_as_columns(g.k, g.n)) return;
  if (g.packed_b) g.b = {std::exchange(g.packed_b, nullptr), 1, g.k};
  if (faster_transposed(g)) static_cast<cpu::AnyGemm&>(g) = transposed(g);
}

constexpr cpu::Matrix<const float> read_only(const cpu::Matrix<float>& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

}  // namespace weft::inline v1::detail
