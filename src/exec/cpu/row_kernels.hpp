// Loops over the vectors of a row, and the pass that applies an activation to rows that are still in L1.
#if defined(WEFT_ROW_KERNELS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ROW_KERNELS_HPP
#undef WEFT_ROW_KERNELS_HPP
#else
#define WEFT_ROW_KERNELS_HPP
#endif

#include <array>

#include <utility>

#include "exec/cpu/activations.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// One row of a matrix.
template <class T>
struct Row {
  HWY_INLINE Row(const cpu::Matrix<T>& matrix, Index i) : data(from(matrix, i, 0).data), stride(matrix.column_stride) {}

  T* data;
  Index stride;
};

/// One vector of columns, starting at `j`, of which only `count` may be within the row. `IsPlain` means that all the
/// columns are within the row and all strides are 1.
template <bool IsPlain>
struct Columns {
  Index j, count;

  template <class T>
  HWY_INLINE Vector load(const Row<T>& row) const {
    return IsPlain ? hn::LoadU(floats, row.data + j)
                   : load_strided(floats, row.data + j * row.stride, row.stride, count);
  }
  HWY_INLINE void store(Vector v, const Row<float>& row) const {
    IsPlain ? hn::StoreU(v, floats, row.data + j)
            : store_strided(v, floats, row.data + j * row.stride, row.stride, count);
  }
  /// Returns `v` with `filler` in the lanes that are beyond the end of the row.
  HWY_INLINE Vector padded(Vector v, float filler) const {
    return IsPlain ? v : hn::IfThenElse(hn::FirstN(floats, HWY_MIN(count, lanes)), v, all(filler));
  }
};

/// Runs the statement for each vector of a row, which the statement sees as `columns`. This is a macro because a lambda
/// would not inherit the function's target instruction set.
#define WEFT_FOR_COLUMNS(n, is_plain, ...)                                                  \
  {                                                                                         \
    Index next = 0;                                                                         \
    for (const Index whole = (is_plain) ? (n) - lanes : -1; next <= whole; next += lanes) { \
      const Columns<true> columns{next, lanes};                                             \
      __VA_ARGS__;                                                                          \
    }                                                                                       \
    for (; next < (n); next += lanes) {                                                     \
      const Columns<false> columns{next, (n) - next};                                       \
      __VA_ARGS__;                                                                          \
    }                                                                                       \
  }

template <cpu::Activation Kind>
HWY_NOINLINE void activate_as(cpu::Matrix<const float> x, cpu::Matrix<float> y, Index m, Index n) {
  const bool is_plain = x.column_stride == 1 && y.column_stride == 1;
  if (is_plain && x.row_stride == n && y.row_stride == n) n *= std::exchange(m, 1);
  for (Index i = 0; i < m; ++i) {
    const Row source(x, i);
    const Row target(y, i);
    WEFT_FOR_COLUMNS(n, is_plain, columns.store(activated<Kind>(columns.load(source)), target))
  }
}

HWY_INLINE void activate(cpu::Activation kind, cpu::Matrix<const float> x, cpu::Matrix<float> y, Index m, Index n) {
  static constexpr auto by_kind = []<std::size_t... Kind>(std::index_sequence<Kind...>) {
    return std::array{activate_as<static_cast<cpu::Activation>(Kind)>...};
  }(std::make_index_sequence<fused::activations.size() + 1>());
  by_kind[static_cast<std::size_t>(kind)](x, y, m, n);
}

/// Applies the activation in place, unless the activation is relu, which the kernel has already applied.
HWY_INLINE void finish_activation(cpu::Activation kind, cpu::Matrix<float> y, Index m, Index n) {
  if (kind > cpu::Activation::relu) activate(kind, read_only(y), y, m, n);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
