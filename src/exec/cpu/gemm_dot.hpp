// The kernel for very few rows when a and b are both contiguous along k: dot products, with nothing packed.
#if defined(WEFT_GEMM_DOT_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_DOT_HPP
#undef WEFT_GEMM_DOT_HPP
#else
#define WEFT_GEMM_DOT_HPP
#endif

#include "exec/cpu/gemm_epilogue.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE bool suits_dots(const cpu::Gemm& /*g*/) { return false; }
HWY_INLINE void multiply_dots(const cpu::Gemm& /*g*/, const Region& /*region*/) {}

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
/// `ahead` floats later.
template <int Rows, int Columns>
HWY_INLINE void multiply_lanes(cpu::Matrix<const float> a, const float* const (&b)[Columns], Index depth, Index ahead,
                               Vector (&sum)[Rows][Columns]) {
  WEFT_UNROLL
  for (int t = 0; t < Rows * Columns; ++t) sum[t / Columns][t % Columns] = hn::Zero(floats);
  const Index whole = depth - depth % lanes;
  for (Index p = 0; p < whole; p += lanes) {
    WEFT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      const Vector column = hn::LoadU(floats, b[j] + p);
      if (Columns == block_lanes && j * lanes % line_floats == 0)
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
    const Vector column = hn::LoadU(floats, b[j] + depth - lanes);
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vector row = hn::LoadU(floats, a.data + i * a.row_stride + depth - lanes);
      sum[i][j] = hn::Add(sum[i][j], hn::IfThenZeroElse(covered, hn::Mul(row, column)));
    }
  }
}

template <int Rows, int Columns = block_lanes>
HWY_NOINLINE void multiply_dot_rows(const cpu::Gemm& g, Index top, Index left, Index right) {
  const Epilogue out = epilogue_of(g);
  const cpu::Matrix<const float> a = from(g.a, top, 0), b = g.b;
  const Index depth = g.k, width = HWY_MIN(Columns, right - left);
  const bool is_plain = width == Columns && out.has_unit_strides();
  for (Index next = left; next < right; next += Columns) {
    const Index first = HWY_MIN(next, right - width);  // The last step overlaps the previous step.
    const float* columns[Columns];
    WEFT_UNROLL
    for (int j = 0; j < Columns; ++j) columns[j] = b.data + (first + HWY_MIN(j, width - 1)) * b.column_stride;
    Vector sum[Rows][Columns];
    multiply_lanes(a, columns, depth, Columns * b.column_stride, sum);
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      WEFT_UNROLL
      for (int j = 0; j < Columns; j += block_lanes) {
        if (is_plain) {
          out.store_whole(Quad(), totals(sum[i] + j), top + i, first + j);
        } else if (j < width) {
          out.store(Quad(), totals(sum[i] + j), top + i, first + j, width - j);
        }
      }
    }
  }
}

/// Whether dot products beat the tiled kernel. Dot products pay a fixed cost for each result, to sum across lanes. The
/// tiled kernel pays a cost proportional to k for each column, to transpose b.
HWY_INLINE bool suits_dots(const cpu::Gemm& g) {
  const bool has_few_rows = g.m <= max_dot_rows || (g.m <= 16 && g.m * 8 <= g.k);
  return has_few_rows && !g.packed_b && g.k >= lanes && g.a.column_stride == 1 && g.b.row_stride == 1;
}

HWY_INLINE void multiply_dots(const cpu::Gemm& g, const Region& region) {
  const auto [top, bottom, left, right] = region;
  // The hardware prefetches columns that are about a page long, and reading more such columns at once uses more of the
  // memory bandwidth.
  if (bottom - top == 1 && g.k > 768) return multiply_dot_rows<1, 2 * block_lanes>(g, top, left, right);
  static constexpr std::array by_rows = {multiply_dot_rows<1>, multiply_dot_rows<2>, multiply_dot_rows<3>,
                                         multiply_dot_rows<(vector_registers >= 32 ? 4 : 3)>};
  constexpr Index most_rows = vector_registers >= 32 ? 4 : 3;
  // If the rows need several passes, each pass covers few enough columns that the later passes find them in the cache.
  const Index passes = ceil_div(bottom - top, most_rows), width = passes == 1 ? right - left : 32;
  for (Index j = left; j < right; j += width) {
    for (Index i = top, left_over = passes; i < bottom; --left_over) {
      const Index rows = left_over == 1 ? bottom - i : ceil_div(bottom - i, left_over);
      by_rows[rows - 1](g, i, j, HWY_MIN(j + width, right));
      i += rows;
    }
  }
}

#endif

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
