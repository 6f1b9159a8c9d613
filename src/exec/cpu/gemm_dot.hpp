// The kernel for very few rows when a and b are both contiguous along k: dot products, with nothing packed.
#if defined(WEFT_GEMM_DOT_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_DOT_HPP
#undef WEFT_GEMM_DOT_HPP
#else
#define WEFT_GEMM_DOT_HPP
#endif

#include "exec/cpu/gemm_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE bool suits_dots(const GemmJob& /*g*/) { return false; }
HWY_INLINE void multiply_dots(const Block& /*block*/) {}

#else

/// The totals of this many columns are gathered and stored together.
inline constexpr int block_lanes = 4;
using Quad = hn::FixedTag<float, block_lanes>;

template <class D>
HWY_INLINE hn::Vec<Quad> add_blocks(D, hn::Vec<D> v) {
  if constexpr (lanes_of<D> == block_lanes) {
    return v;
  } else {
    const hn::Half<D> half;
    return add_blocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

HWY_INLINE Vector add_interleaved(Vector x, Vector y) {
  return hn::Add(hn::InterleaveLower(floats, x, y), hn::InterleaveUpper(floats, x, y));
}

/// Lane j of the result is the sum of the lanes of `v[j]`.
HWY_INLINE hn::Vec<Quad> totals(const Vector* v) {
  return add_blocks(floats, add_interleaved(add_interleaved(v[0], v[2]), add_interleaved(v[1], v[3])));
}

/// Sums, lane by lane, the products of rows of a with the columns at `b`. The next columns, which are prefetched, start
/// `ahead` elements later.
template <int Rows, int Columns, class B>
HWY_INLINE void multiply_lanes(cpu::Matrix<const float> a, const B* const (&b)[Columns], Index depth, Index ahead,
                               Vector (&sum)[Rows][Columns]) {
  WEFT_UNROLL
  for (int t = 0; t < Rows * Columns; ++t) sum[t / Columns][t % Columns] = hn::Zero(floats);
  const Index whole = depth - depth % lanes;
  for (Index p = 0; p < whole; p += lanes) {
    WEFT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      const Vector column = load_whole(floats, b[j] + p);
      if (Columns == block_lanes && j * lanes * sizeof(B) % line_bytes == 0)
        prefetch(address_of(b[0], ahead + p * Columns + j * lanes));
      WEFT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        sum[i][j] = hn::MulAdd(hn::LoadU(floats, a.data + i * a.row_stride + p), column, sum[i][j]);
      }
    }
  }
  if (whole == depth) return;
  // The remainder is loaded as the last whole vector, and the lanes that the loop has already covered are masked out.
  const auto covered = hn::FirstN(floats, whole + lanes - depth);
  WEFT_UNROLL
  for (int j = 0; j < Columns; ++j) {
    const Vector column = load_whole(floats, b[j] + depth - lanes);
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vector row = hn::LoadU(floats, a.data + i * a.row_stride + depth - lanes);
      sum[i][j] = hn::Add(sum[i][j], hn::IfThenZeroElse(covered, hn::Mul(row, column)));
    }
  }
}

template <class B, int Rows, int Columns = block_lanes>
HWY_NOINLINE void multiply_dot_rows(const Block& block, Index top, Index left, Index right) {
  const Epilogue out = block.out;
  const cpu::Matrix<const float> a = from(block.a, top, 0);
  const auto* const b = static_cast<const B*>(block.b.data);
  const Index depth = block.k, stride = block.b.panel_stride / Index{sizeof(B)};
  for (Index first = left; first < right; first += Columns) {
    const Index width = HWY_MIN(Columns, right - first);
    const B* columns[Columns];
    WEFT_UNROLL
    for (int j = 0; j < Columns; ++j) columns[j] = b + (first + HWY_MIN(j, width - 1)) * stride;
    Vector sum[Rows][Columns];
    multiply_lanes(a, columns, depth, Columns * stride, sum);
    WEFT_UNROLL
    for (int j = 0; j < Columns; j += block_lanes) {
      hn::Vec<Quad> results[Rows];
      WEFT_UNROLL
      for (int i = 0; i < Rows; ++i) results[i] = totals(sum[i] + j);
      if (j < width) store_tile<Rows, 1>(Quad(), out, results, top, first + j, width - j);
    }
  }
}

/// Whether dot products beat the tiled kernel. Dot products pay a fixed cost for each result, to sum across lanes. The
/// tiled kernel pays a cost proportional to k for each column, to transpose b.
HWY_INLINE bool suits_dots(const GemmJob& g) {
  const bool is_thin = g.m <= max_dot_rows || (g.m <= 16 && g.m * 8 <= g.k) || packs_as_columns(g.k, g.n);
  return is_thin && !g.packed_b && g.k >= lanes && g.a.column_stride == 1 && g.b.row_stride == 1;
}

template <class B>
HWY_NOINLINE void multiply_dots_as(const Block& block) {
  // The hardware prefetches columns that are about a page long, and reading more such columns at once uses more of the
  // memory bandwidth.
  if (block.m == 1 && block.k * sizeof(B) > 3072) return multiply_dot_rows<B, 1, 2 * block_lanes>(block, 0, 0, block.n);
  constexpr Index most_rows = vector_registers >= 32 ? 4 : 3;
  static constexpr std::array by_rows = {multiply_dot_rows<B, 1>, multiply_dot_rows<B, 2>, multiply_dot_rows<B, 3>,
                                         multiply_dot_rows<B, most_rows>};
  // If the rows need several passes, each pass covers few enough columns that the later passes find them in the cache.
  const Index passes = ceil_div(block.m, most_rows), width = passes == 1 ? block.n : 32;
  for (Index j = 0; j < block.n; j += width) {
    for (Index i = 0, left_over = passes; i < block.m; --left_over) {
      const Index rows = left_over == 1 ? block.m - i : ceil_div(block.m - i, left_over);
      by_rows[rows - 1](block, i, j, HWY_MIN(j + width, block.n));
      i += rows;
    }
  }
}

/// Computes a block in which each column of b is a panel of its own.
HWY_INLINE void multiply_dots(const Block& block) {
  for_dtype(block.b.dtype, multiply_dots_as<float>, multiply_dots_as<BFloat16>, multiply_dots_as<Float16>)(block);
}

#endif

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
