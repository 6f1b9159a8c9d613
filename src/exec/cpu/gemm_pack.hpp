// Packing: copies of operands in the order that the micro-kernel reads them.
#if defined(WEFT_GEMM_PACK_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_PACK_HPP
#undef WEFT_GEMM_PACK_HPP
#else
#define WEFT_GEMM_PACK_HPP
#endif

#include "exec/cpu/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

/// Fills block q of a vector, a group of four lanes, with the floats at `columns[4 * q] + p`. A load can fill any block
/// at no extra cost, whereas a shuffle across blocks is slow.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* const* columns, Index p) {
  if constexpr (lanes_of<D> == 4) {
    return hn::LoadU(d, *columns + p);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, columns + lanes_of<D> / 2, p), load_blocks(half, columns, p));
  }
}

/// Packs one vector's width of a b whose columns are contiguous, by 4 x 4 transposes within blocks. Needs depth >= 4.
HWY_INLINE void pack_transposing(cpu::Matrix<const float> b, Index depth, Index count, float* out) {
  const float* columns[lanes];
  WEFT_UNROLL
  for (Index j = 0; j < lanes; ++j) columns[j] = b.data + HWY_MIN(j, count - 1) * b.column_stride;
  for (Index next = 0; next < depth; next += 4) {
    const Index p = HWY_MIN(next, depth - 4);  // The last step overlaps the previous step.
    const Vector c0 = load_blocks(floats, columns, p), c1 = load_blocks(floats, columns + 1, p);
    const Vector c2 = load_blocks(floats, columns + 2, p), c3 = load_blocks(floats, columns + 3, p);
    const Vector even01 = hn::InterleaveLower(floats, c0, c2), even23 = hn::InterleaveUpper(floats, c0, c2);
    const Vector odd01 = hn::InterleaveLower(floats, c1, c3), odd23 = hn::InterleaveUpper(floats, c1, c3);
    float* rows = out + p * panel_columns;
    hn::StoreU(hn::InterleaveLower(floats, even01, odd01), floats, rows);
    hn::StoreU(hn::InterleaveUpper(floats, even01, odd01), floats, rows + panel_columns);
    hn::StoreU(hn::InterleaveLower(floats, even23, odd23), floats, rows + 2 * panel_columns);
    hn::StoreU(hn::InterleaveUpper(floats, even23, odd23), floats, rows + 3 * panel_columns);
    // Every four steps consume one cache line of each column, and prefetch one line of each of the next columns.
    WEFT_UNROLL
    for (Index j = 0; j < lanes; j += 4)
      prefetch(address_of(b.data, (lanes + j + next / 4 % 4) * b.column_stride + next));
  }
}

#endif

/// Copies b[depth, columns] into row-major panels of [depth, panel_columns]. The last panel is padded to whole vectors.
HWY_NOINLINE inline void pack_b(cpu::Matrix<const float> b, Index depth, Index columns, float* out) {
#if HWY_TARGET != HWY_SCALAR
  if (b.row_stride == 1 && b.column_stride != 1 && depth >= 4) {
    for (Index j = 0; j < columns; j += lanes) {
      pack_transposing(from(b, 0, j), depth, columns - j, out + (j - j % panel_columns) * depth + j % panel_columns);
    }
    return;
  }
#endif
  // A few rows at a time, so that both the reads and the writes run through whole cache lines.
  for (Index top = 0; top < depth; top += 8) {
    const Index bottom = HWY_MIN(top + 8, depth);
    for (Index j = 0; j < columns; j += lanes) {
      const float* source = from(b, 0, j).data;
      float* target = out + (j - j % panel_columns) * depth + j % panel_columns;
      for (Index p = top; p < bottom; ++p) {
        hn::StoreU(load_strided(floats, source + p * b.row_stride, b.column_stride, columns - j), floats,
                   target + p * panel_columns);
      }
    }
  }
}

/// Copies a[rows, depth] into row-major order, for an `a` whose every step along k would load another cache line.
HWY_INLINE cpu::Matrix<const float> pack_a(cpu::Matrix<const float> a, Index rows, Index depth, float* out) {
  for (Index p = 0; p < depth; ++p) {
    for (Index i = 0; i < rows; ++i) out[i * packed_row_floats + p] = a.data[i * a.row_stride + p * a.column_stride];
  }
  return {out, packed_row_floats, 1};
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
