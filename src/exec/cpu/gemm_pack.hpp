// Packing: copies of b in the order that the micro-kernel reads them.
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

/// Fills block q of a vector, a group of four lanes, with the elements at `columns[4 * q] + p`. A load can fill any
/// block at no extra cost, whereas a shuffle across blocks is slow.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* const* columns, Index p) {
  if constexpr (lanes_of<D> == 4) {
    return hn::LoadU(d, *columns + p);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, columns + lanes_of<D> / 2, p), load_blocks(half, columns, p));
  }
}

/// Copies one vector's width of a matrix whose columns are contiguous to rows that lie `stride` apart, by 4 x 4
/// transposes within blocks. Needs depth >= 4. Only `count` columns are read, but whole vectors are written.
template <class From, class To>
HWY_NOINLINE void transpose_band(cpu::Matrix<const From> b, Index depth, Index count, To* out, Index stride) {
  const Raw<From>* columns[lanes];
  WEFT_UNROLL
  for (Index j = 0; j < lanes; ++j)
    columns[j] = reinterpret_cast<const Raw<From>*>(b.data + HWY_MIN(j, count - 1) * b.column_stride);
  for (Index next = 0; next < depth; next += 4) {
    const Index p = HWY_MIN(next, depth - 4);  // The last step overlaps the previous step.
    Vector c[4];
    WEFT_UNROLL
    for (int j = 0; j < 4; ++j) c[j] = widen<From>(floats, load_blocks(RawTag<From, Floats>(), columns + j, p));
    const Vector even01 = hn::InterleaveLower(floats, c[0], c[2]), even23 = hn::InterleaveUpper(floats, c[0], c[2]);
    const Vector odd01 = hn::InterleaveLower(floats, c[1], c[3]), odd23 = hn::InterleaveUpper(floats, c[1], c[3]);
    To* rows = out + p * stride;
    store_whole(hn::InterleaveLower(floats, even01, odd01), floats, rows);
    store_whole(hn::InterleaveUpper(floats, even01, odd01), floats, rows + stride);
    store_whole(hn::InterleaveLower(floats, even23, odd23), floats, rows + 2 * stride);
    store_whole(hn::InterleaveUpper(floats, even23, odd23), floats, rows + 3 * stride);
    // Every four steps prefetch one cache line of each of the next columns.
    WEFT_UNROLL
    for (Index j = 0; j < lanes; j += 4)
      prefetch(address_of(b.data, (lanes + j + next / 4 % 4) * b.column_stride + next));
  }
}

#endif

/// Copies b[depth, columns] into row-major panels of [depth, panel_columns]. The last panel is padded to whole vectors.
template <class From, class To>
HWY_NOINLINE void pack_panels(cpu::Matrix<const void> given, Index depth, Index columns, void* panels) {
  const auto b = matrix_cast<const From>(given);
  To* const out = static_cast<To*>(panels);
#if HWY_TARGET != HWY_SCALAR
  if (b.row_stride == 1 && b.column_stride != 1 && depth >= 4) {
    for (Index j = 0; j < columns; j += lanes) {
      transpose_band(from(b, 0, j), depth, columns - j, out + (j - j % panel_columns) * depth + j % panel_columns,
                     panel_columns);
    }
    return;
  }
#endif
  // A few rows at a time, so that both the reads and the writes run through whole cache lines.
  for (Index top = 0; top < depth; top += 8) {
    const Index bottom = HWY_MIN(top + 8, depth);
    for (Index j = 0; j < columns; j += lanes) {
      const From* source = from(b, 0, j).data;
      To* target = out + (j - j % panel_columns) * depth + j % panel_columns;
      for (Index p = top; p < bottom; ++p) {
        store_whole(load_strided(floats, source + p * b.row_stride, b.column_stride, columns - j), floats,
                    target + p * panel_columns);
      }
    }
  }
}

/// Returns the depth that covers `k` with the fewest equal blocks of at most `limit`, so that the last block is not
/// tiny. Each block but the last is a whole number of `unit`s deep, and `limit` must be too.
HWY_INLINE Index even_block(Index k, Index limit, Index unit = 1) {
  return k <= limit ? k : round_up(ceil_div(k, ceil_div(k, limit)), unit);
}

/// A packed b is divided along k into slabs of this depth, each a sequence of panels. Thus every block that the kernels
/// work on is contiguous.
HWY_INLINE Index slab_depth(Index k) { return even_block(k, max_depth, line_floats); }

/// Returns the position in a packed b of the panel that starts at element (p, j).
HWY_INLINE Index packed_offset(Index n, Index p, Index j, Index depth) {
  return p * round_up(n, panel_columns) + j * depth;
}

inline void pack(DType dtype, cpu::Matrix<const void> b, Index k, Index n, void* packed) {
  const auto copy =
      for_dtype(dtype, pack_panels<float, float>, pack_panels<BFloat16, BFloat16>, pack_panels<Float16, Float16>);
  for (Index p = 0, depth = slab_depth(k); p < k; p += depth)
    copy(from(b, p, 0, dtype), HWY_MIN(depth, k - p), n, advanced(packed, packed_offset(n, p, 0, 0), dtype));
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
