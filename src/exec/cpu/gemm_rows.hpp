// Copies between a product's matrices and the rows of floats that the kernels work on. This is where halves are widened
// and rounded, and where rows are gathered and scattered.
#if defined(WEFT_GEMM_ROWS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_ROWS_HPP
#undef WEFT_GEMM_ROWS_HPP
#else
#define WEFT_GEMM_ROWS_HPP
#endif

#include <utility>

#include "exec/cpu/gemm_pack.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// Copies `count` contiguous elements.
template <class From, class To>
HWY_INLINE void convert(const From* source, Index count, To* target) {
  Index j = 0;
  for (; j + 2 * lanes <= count; j += 2 * lanes)
    store_pair(load_whole(floats, source + j), load_whole(floats, source + j + lanes), floats, target + j);
  if (count < lanes) return store_partial(load_partial(floats, source, count), floats, target, count);
  for (; j < count; j += lanes) {
    const Index first = HWY_MIN(j, count - lanes);  // The last step overlaps the previous step.
    store_whole(load_whole(floats, source + first), floats, target + first);
  }
}

/// Copies a matrix whose columns are contiguous to rows that lie `stride` apart. Returns false, having done nothing, if
/// the matrix is too small for vectors.
template <class From, class To>
HWY_INLINE bool copy_transposing(cpu::Matrix<const From> source, Index rows, Index columns, To* out, Index stride) {
#if HWY_TARGET == HWY_SCALAR
  (void)source, (void)rows, (void)columns, (void)out, (void)stride;
  return false;
#else
  if (rows < 4 || columns < lanes) return false;
  for (Index j = 0; j < columns; j += lanes) {
    const Index first = HWY_MIN(j, columns - lanes);
    transpose_band(from(source, 0, first), rows, lanes, out + first, stride);
  }
  return true;
#endif
}

template <class T>
HWY_NOINLINE void load_rows_as(cpu::Matrix<const void> given, const std::int32_t* gather, Index rows, Index columns,
                               float* out, Index out_stride) {
  const auto source = matrix_cast<const T>(given);
  if (source.column_stride == 1) {
    if (!gather && source.row_stride == columns && out_stride == columns) columns *= std::exchange(rows, 1);
    for (Index i = 0; i < rows; ++i)
      convert(source.data + (gather ? gather[i] : i) * source.row_stride, columns, out + i * out_stride);
    return;
  }
  if (source.row_stride == 1 && source.column_stride != 0 && !gather &&
      copy_transposing(source, rows, columns, out, out_stride))
    return;
  // The rows are the inner loop, because they may share their cache lines.
  for (Index j = 0; j < columns; j += lanes) {
    for (Index i = 0; i < rows; ++i) {
      const Vector v =
          load_strided(floats, from(source, gather ? gather[i] : i, j).data, source.column_stride, columns - j);
      store_strided(v, floats, out + i * out_stride + j, 1, columns - j);
    }
  }
}

/// Copies the first `rows` rows of `source`, or those that `gather` names, to `out`. Returns the copy.
HWY_INLINE cpu::Matrix<const float> load_rows(DType dtype, cpu::Matrix<const void> source, const std::int32_t* gather,
                                              Index rows, Index columns, float* out, Index out_stride) {
  for_dtype(dtype, load_rows_as<float>, load_rows_as<BFloat16>, load_rows_as<Float16>)(source, gather, rows, columns,
                                                                                       out, out_stride);
  return {out, out_stride, 1};
}

template <class T>
HWY_NOINLINE void store_rows_as(const GemmJob& g, const Region& region, const float* sums) {
  const cpu::Matrix<T> c = from(matrix_cast<T>(g.c), 0, region.left);
  Index rows = region.bottom - region.top, columns = region.right - region.left;
  const bool is_copy = !g.scatter && !g.row_weights, is_plain = is_copy && c.column_stride == 1;
  if (is_copy && !is_plain && c.row_stride == 1 &&
      copy_transposing<float>({sums, 1, columns}, columns, rows, c.data + region.top, c.column_stride))
    return;
  if (is_plain && c.row_stride == columns) columns *= std::exchange(rows, 1);
  for (Index i = region.top; i < region.top + rows; ++i, sums += columns) {
    T* const row = c.data + (g.scatter ? g.scatter[i] : i) * c.row_stride;
    if (is_plain) {
      convert(sums, columns, row);
      continue;
    }
    const Vector weight = hn::Set(floats, g.row_weights ? g.row_weights[i] : 1);
    const bool adds = g.scatter != nullptr;
    for (Index j = 0; j < columns; j += lanes) {
      T* const target = row + j * c.column_stride;
      const Vector sum = load_strided(floats, sums + j, 1, columns - j);
      const Vector result = adds ? hn::MulAdd(sum, weight, load_strided(floats, target, c.column_stride, columns - j))
                                 : hn::Mul(sum, weight);
      store_strided(result, floats, target, c.column_stride, columns - j);
    }
  }
}

/// Moves the finished `sums` of a region, which are dense and row-major, to c.
HWY_INLINE void store_rows(const GemmJob& g, const Region& region, const float* sums) {
  for_dtype(g.c_dtype, store_rows_as<float>, store_rows_as<BFloat16>, store_rows_as<Float16>)(g, region, sums);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
