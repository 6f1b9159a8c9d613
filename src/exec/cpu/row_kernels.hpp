// Pointwise ops, layer norm and softmax. A relu is applied within each loop. Any other activation is a second pass,
// done a few rows at a time so that the result is still in L1.
#if defined(WEFT_ROW_KERNELS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ROW_KERNELS_HPP
#undef WEFT_ROW_KERNELS_HPP
#else
#define WEFT_ROW_KERNELS_HPP
#endif

#include <array>
#include <limits>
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

/// How many rows to compute before applying their activation, so that the rows are still in L1.
HWY_INLINE Index rows_in_cache(Index m, Index n) { return m * n <= 2048 ? m : HWY_MAX(2048 / n, 1); }

template <cpu::Pointwise::Op Op, class D>
HWY_INLINE hn::Vec<D> combined(D d, hn::Vec<D> x, hn::Vec<D> y, bool has_relu) {
  using enum cpu::Pointwise::Op;
  const hn::Vec<D> result = Op == add   ? hn::Add(x, y)
                            : Op == sub ? hn::Sub(x, y)
                            : Op == mul ? hn::Mul(x, y)
                                        : hn::Div(x, y);
  return has_relu ? relu(d, result) : result;
}

/// A fast path for rows that are exactly half a vector long, as the rows of an embedding often are.
template <cpu::Pointwise::Op Op>
HWY_INLINE void combine_halves(const cpu::Pointwise& p) {
  const hn::CappedTag<float, HWY_MAX(lanes / 2, 1)> half;
  const float *x = p.x.data, *other = p.other.data;
  float* y = p.y.data;
  for (Index i = 0; i < p.m; ++i) {
    const auto own = hn::LoadU(half, x + i * p.x.row_stride), second = hn::LoadU(half, other + i * p.other.row_stride);
    hn::StoreU(combined<Op>(half, own, second, p.activation == cpu::Activation::relu), half, y + i * p.y.row_stride);
  }
  finish_activation(p.activation, p.y, p.m, p.n);
}

template <cpu::Pointwise::Op Op>
HWY_INLINE void combine(const cpu::Pointwise& given) {
  const cpu::Pointwise p = given;  // A local copy cannot alias the stores, so it stays in registers.
  const bool has_relu = p.activation == cpu::Activation::relu, is_scalar = p.other.column_stride == 0;
  const bool is_plain = p.x.column_stride == 1 && p.y.column_stride == 1 && (is_scalar || p.other.column_stride == 1);
  if (is_plain && !is_scalar && 2 * p.n == lanes) return combine_halves<Op>(p);
  for (Index top = 0, rows = rows_in_cache(p.m, p.n); top < p.m; top += rows) {
    rows = HWY_MIN(rows, p.m - top);
    for (Index i = top; i < top + rows; ++i) {
      const Row x(p.x, i), other(p.other, i);
      const Row y(p.y, i);
      WEFT_FOR_COLUMNS(
          p.n, is_plain,
          columns.store(
              combined<Op>(floats, columns.load(x), is_scalar ? all(*other.data) : columns.load(other), has_relu), y))
    }
    finish_activation(p.activation, from(p.y, top, 0), rows, p.n);
  }
}

inline void pointwise(std::span<const cpu::Pointwise> group) {
  using enum cpu::Pointwise::Op;
  for (const cpu::Pointwise& p : group) {
    if (p.m <= 0 || p.n <= 0) continue;
    switch (p.op) {
      case none: activate(p.activation, p.x, p.y, p.m, p.n); break;
      case add: combine<add>(p); break;
      case sub: combine<sub>(p); break;
      case mul: combine<mul>(p); break;
      case div: combine<div>(p); break;
    }
  }
}

/// The variance is computed from the centred row, since E[x²] - E[x]² would suffer from cancellation.
HWY_INLINE void normalise_row(const cpu::LayerNorm& norm, Index i, bool is_plain) {
  const Row x(norm.x, i), weight(norm.weight, i), bias(norm.bias, i);
  const Row y(norm.y, i);
  const Vector share = all(1 / static_cast<float>(norm.n)), first = all(*x.data);
  // Summing differences from the first element keeps the precision that would be lost to a large mean.
  Vector sum = all(0), squares = all(0);
  WEFT_FOR_COLUMNS(norm.n, is_plain, sum = hn::Add(sum, columns.padded(hn::Sub(columns.load(x), first), 0)))
  const Vector mean = hn::MulAdd(hn::SumOfLanes(floats, sum), share, first);
  WEFT_FOR_COLUMNS(norm.n, is_plain, {
    const Vector centred = columns.padded(hn::Sub(columns.load(x), mean), 0);
    squares = hn::MulAdd(centred, centred, squares);
  })
  const Vector scale = hn::Div(all(1), hn::Sqrt(hn::MulAdd(hn::SumOfLanes(floats, squares), share, all(norm.eps))));
  WEFT_FOR_COLUMNS(norm.n, is_plain, {
    Vector value = hn::Mul(hn::Sub(columns.load(x), mean), scale);
    if (weight.data) value = hn::Mul(value, columns.load(weight));
    if (bias.data) value = hn::Add(value, columns.load(bias));
    columns.store(norm.activation == cpu::Activation::relu ? relu(floats, value) : value, y);
  })
}

inline void layer_norm(std::span<const cpu::LayerNorm> group) {
  for (const cpu::LayerNorm& given : group) {
    const cpu::LayerNorm norm = given;
    const bool is_plain = norm.x.column_stride == 1 && norm.y.column_stride == 1 && norm.weight.column_stride == 1 &&
                          norm.bias.column_stride == 1;
    for (Index top = 0, rows = rows_in_cache(norm.m, norm.n); top < norm.m && norm.n > 0; top += rows) {
      rows = HWY_MIN(rows, norm.m - top);
      for (Index i = top; i < top + rows; ++i) normalise_row(norm, i, is_plain);
      finish_activation(norm.activation, from(norm.y, top, 0), rows, norm.n);
    }
  }
}

HWY_INLINE void softmax_row(const Row<const float>& x, const Row<float>& y, Index n) {
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const bool is_plain = x.stride == 1 && y.stride == 1;
  // The maximum may or may not propagate a NaN, but a NaN element makes the sum NaN in either case.
  Vector top = all(lowest), sum = all(0);
  WEFT_FOR_COLUMNS(n, is_plain, top = hn::Max(top, columns.padded(columns.load(x), lowest)))
  top = hn::MaxOfLanes(floats, top);
  WEFT_FOR_COLUMNS(n, is_plain, {
    const Vector weight = columns.padded(exp_of_negative(hn::Sub(columns.load(x), top)), 0);
    columns.store(weight, y);
    sum = hn::Add(sum, weight);
  })
  const Vector scale = hn::Div(all(1), hn::SumOfLanes(floats, sum));
  WEFT_FOR_COLUMNS(n, is_plain, columns.store(hn::Mul(columns.load(y), scale), y))
}

inline void softmax(std::span<const cpu::Softmax> group) {
  for (const cpu::Softmax& s : group) {
    for (Index i = 0; i < s.m; ++i) softmax_row({s.x, i}, {s.y, i}, s.n);
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
