// The kernels that combine the elements of a line: reductions, pooling, norms and softmax. Long sums are added in
// halves, so that their rounding error grows only with the logarithm of their length.
#if defined(WEFT_LINE_KERNELS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_LINE_KERNELS_HPP
#undef WEFT_LINE_KERNELS_HPP
#else
#define WEFT_LINE_KERNELS_HPP
#endif

#include <cmath>
#include <limits>

#include "exec/cpu/row_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// This many independent sums hide the latency of an addition.
inline constexpr Index chains = 4;

/// The most terms that one lane adds one after another.
inline constexpr Index max_terms = 128;

template <Fold Kind>
struct Folding {
  static constexpr float infinity = std::numeric_limits<float>::infinity();
  static constexpr float neutral = Kind == Fold::max ? -infinity : Kind == Fold::min ? infinity : 0;

  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    if constexpr (Kind == Fold::max) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::Not(hn::Eq(b, b))), b, a);
    if constexpr (Kind == Fold::min) return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::Not(hn::Eq(b, b))), b, a);
    return hn::Add(a, b);
  }

  template <class V>
  static HWY_INLINE V add(V so_far, V x) {
    if constexpr (Kind == Fold::sum_of_squares) return hn::MulAdd(x, x, so_far);
    return merge(so_far, Kind == Fold::sum_of_magnitudes ? hn::Abs(x) : x);
  }

  static HWY_INLINE float of_lanes(Vector v) {
    if constexpr (neutral == 0) return hn::GetLane(hn::SumOfLanes(floats, v));
    if (!hn::AllTrue(floats, hn::Eq(v, v))) return std::numeric_limits<float>::quiet_NaN();
    // Highway's portable code starts from the largest finite number, and so never returns an infinite neutral element.
    if (hn::AllTrue(floats, hn::Eq(v, all(neutral)))) return neutral;
    return hn::GetLane(Kind == Fold::max ? hn::MaxOfLanes(floats, v) : hn::MinOfLanes(floats, v));
  }

  /// Folds `x - centre` over a row of any length, lane by lane.
  static HWY_INLINE Vector of_row(const float* x, Index stride, Index n, float centre = 0) {
    if (HWY_UNLIKELY(n > max_terms * chains * lanes)) return of_long_row(x, stride, n, centre);
    Vector so_far[chains];
    WEFT_UNROLL
    for (Vector& each : so_far) each = all(neutral);
    Index j = 0;
    for (; stride == 1 && j + chains * lanes <= n; j += chains * lanes) {
      WEFT_UNROLL
      for (int c = 0; c < chains; ++c)
        so_far[c] = add(so_far[c], hn::Sub(hn::LoadU(floats, x + j + c * lanes), all(centre)));
    }
    for (; stride == 1 && j + lanes <= n; j += lanes)
      so_far[0] = add(so_far[0], hn::Sub(hn::LoadU(floats, x + j), all(centre)));
    for (; j < n; j += lanes) {
      const Vector v = hn::Sub(load_strided(floats, x + j * stride, stride, n - j), all(centre));
      so_far[0] = add(so_far[0], n - j >= lanes ? v : hn::IfThenElse(hn::FirstN(floats, n - j), v, all(neutral)));
    }
    return merge(merge(so_far[0], so_far[1]), merge(so_far[2], so_far[3]));
  }

  static HWY_NOINLINE Vector of_long_row(const float* x, Index stride, Index n, float centre) {
    const Index half = n / (2 * chains * lanes) * chains * lanes;
    return merge(of_row(x, stride, half, centre), of_row(x + half * stride, stride, n - half, centre));
  }

  /// Folds `count` rows that lie `step` apart, in up to `chains` vectors of columns.
  static void of_columns(const float* x, Index step, Index count, Index stride, Index n, Vector (&result)[chains]) {
    Vector so_far[chains];
    if (count > max_terms) {
      of_columns(x, step, count / 2, stride, n, result);
      of_columns(x + count / 2 * step, step, count - count / 2, stride, n, so_far);
      for (int c = 0; c < chains; ++c) result[c] = merge(result[c], so_far[c]);
      return;
    }
    WEFT_UNROLL
    for (Vector& each : so_far) each = all(neutral);
    const bool is_plain = stride == 1 && n >= chains * lanes;
    for (Index i = 0; i < count; ++i) {
      WEFT_UNROLL
      for (int c = 0; c < chains; ++c) {
        if (!is_plain && c * lanes >= n) continue;
        const float* const at = x + i * step + c * lanes * stride;
        so_far[c] = add(so_far[c], is_plain ? hn::LoadU(floats, at) : load_strided(floats, at, stride, n - c * lanes));
      }
    }
    WEFT_UNROLL
    for (int c = 0; c < chains; ++c) result[c] = so_far[c];
  }

  /// A line of a few elements is folded one element at a time, which saves folding the lanes of a vector.
  static HWY_INLINE float of_line(const float* x, Index step, Index count) {
    if (count > 8) return of_lanes(of_row(x, step, count));
    const hn::CappedTag<float, 1> single;
    auto so_far = hn::Set(single, neutral);
    for (Index i = 0; i < count; ++i) so_far = add(so_far, hn::LoadU(single, x + i * step));
    return hn::GetLane(so_far);
  }

  static void reduce(const Reduction& given) {
    const Reduction r = given;  // A local copy cannot alias the stores, so it stays in registers.
    for (Index i = 0; i < r.m; ++i) {
      for (Index w = 0; w < std::ssize(r.windows); ++w) {
        const FoldWindow window = r.windows[w];
        const float* const x = r.x + i * r.x_strides[0] + window.first * r.x_strides[1];
        float* const y = r.y + i * r.y_strides[0] + w * r.y_strides[1];
        const Index step = window.step * r.x_strides[1];
        if (r.n == 1) *y = of_line(x, step, window.count) / window.divisor;
        for (Index j = 0; r.n > 1 && j < r.n; j += chains * lanes) {
          Vector folded[chains];
          of_columns(x + j * r.x_strides[2], step, window.count, r.x_strides[2], r.n - j, folded);
          for (Index c = 0, left = j; c < chains && left < r.n; ++c, left += lanes) {
            store_strided(hn::Div(folded[c], all(window.divisor)), floats, y + left * r.y_strides[2], r.y_strides[2],
                          r.n - left);
          }
        }
      }
    }
  }
};

inline void reduce(const Reduction& reduction) {
  static constexpr std::array by_fold{Folding<Fold::sum>::reduce, Folding<Fold::sum_of_squares>::reduce,
                                      Folding<Fold::sum_of_magnitudes>::reduce, Folding<Fold::max>::reduce,
                                      Folding<Fold::min>::reduce};
  by_fold[static_cast<std::size_t>(reduction.fold)](reduction);
}

/// Adds the rows to `Vectors` vectors of the sum from column `j` on, as often as that many are left. Returns the next
/// column.
template <int Vectors>
HWY_INLINE Index add_strips(std::span<const ScaledRow> rows, Index j, Index n, float* sum) {
  for (; j + Vectors * lanes <= n; j += Vectors * lanes) {
    Vector so_far[Vectors];
    WEFT_UNROLL
    for (int v = 0; v < Vectors; ++v) so_far[v] = hn::LoadU(floats, sum + j + v * lanes);
    for (const auto& [row, factor] : rows) {
      WEFT_UNROLL
      for (int v = 0; v < Vectors; ++v)
        so_far[v] = hn::MulAdd(hn::LoadU(floats, row + j + v * lanes), all(factor), so_far[v]);
    }
    WEFT_UNROLL
    for (int v = 0; v < Vectors; ++v) hn::StoreU(so_far[v], floats, sum + j + v * lanes);
  }
  return j;
}

inline void add_rows(std::span<const ScaledRow> rows, Index n, float* sum) {
  Index j = add_strips<2 * chains>(rows, 0, n, sum);
  for (j = add_strips<2>(rows, j, n, sum); j < n; j += lanes) {
    Vector so_far = load_strided(floats, sum + j, 1, n - j);
    for (const auto& [row, factor] : rows)
      so_far = hn::MulAdd(load_strided(floats, row + j, 1, n - j), all(factor), so_far);
    store_strided(so_far, floats, sum + j, 1, n - j);
  }
}

/// Each pass over a row ends in a long wait for one number. Doing a pass for this many rows before the next pass lets
/// the waits overlap.
inline constexpr Index rows_at_once = 4;

template <Fold Kind>
HWY_INLINE float fold_row(const cpu::Matrix<const float>& x, Index i, Index n, float centre = 0) {
  return Folding<Kind>::of_lanes(Folding<Kind>::of_row(from(x, i, 0).data, x.column_stride, n, centre));
}

/// The variance is computed from the centred row, since E[x²] - E[x]² would suffer from cancellation.
inline void layer_norm(const cpu::LayerNorm& given, bool centres) {
  const cpu::LayerNorm norm = given;
  const bool is_plain = norm.x.column_stride == 1 && norm.y.column_stride == 1 && norm.weight.column_stride == 1 &&
                        norm.bias.column_stride == 1;
  const float share = 1 / static_cast<float>(norm.n);
  for (Index top = 0; top < norm.m && norm.n > 0; top += rows_at_once) {
    const Index rows = HWY_MIN(rows_at_once, norm.m - top);
    float means[rows_at_once] = {}, variances[rows_at_once];
    // Summing differences from the first element keeps the precision that would be lost to a large mean.
    for (Index i = 0; centres && i < rows; ++i) {
      const float first = *from(norm.x, top + i, 0).data;
      means[i] = first + fold_row<Fold::sum>(norm.x, top + i, norm.n, first) * share;
    }
    for (Index i = 0; i < rows; ++i)
      variances[i] = fold_row<Fold::sum_of_squares>(norm.x, top + i, norm.n, means[i]) * share;
    for (Index i = 0; i < rows; ++i) {
      const Row x(norm.x, top + i), weight(norm.weight, top + i), bias(norm.bias, top + i);
      const Row y(norm.y, top + i);
      const Vector mean = all(means[i]), scale = hn::Div(all(1), hn::Sqrt(all(variances[i] + norm.eps)));
      WEFT_FOR_COLUMNS(norm.n, is_plain, {
        Vector value = hn::Mul(hn::Sub(columns.load(x), mean), scale);
        if (weight.data) value = hn::Mul(value, columns.load(weight));
        if (bias.data) value = hn::Add(value, columns.load(bias));
        columns.store(norm.activation == cpu::Activation::relu ? relu(floats, value) : value, y);
      })
    }
    finish_activation(norm.activation, from(norm.y, top, 0), rows, norm.n);
  }
}

inline void softmax(const cpu::Softmax& given, SoftmaxKind kind) {
  const cpu::Softmax s = given;
  const bool is_plain = s.x.column_stride == 1 && s.y.column_stride == 1, is_log = kind == SoftmaxKind::logarithm;
  for (Index top = 0; top < s.m && s.n > 0; top += rows_at_once) {
    const Index rows = HWY_MIN(rows_at_once, s.m - top);
    float largest[rows_at_once], sums[rows_at_once];
    for (Index i = 0; i < rows; ++i) largest[i] = fold_row<Fold::max>(s.x, top + i, s.n);
    for (Index i = 0; i < rows; ++i) {
      const Row x(s.x, top + i);
      const Row y(s.y, top + i);
      const bool is_masked = kind == SoftmaxKind::safe && largest[i] == Folding<Fold::max>::neutral;
      const Vector shift = all(is_masked ? 0 : largest[i]);
      Vector sum = all(0);
      WEFT_FOR_COLUMNS(s.n, is_plain, {
        const Vector shifted = hn::Sub(columns.load(x), shift), weight = columns.padded(exp_of_negative(shifted), 0);
        columns.store(is_log ? shifted : weight, y);
        sum = hn::Add(sum, weight);
      })
      sums[i] = is_masked ? 1 : Folding<Fold::sum>::of_lanes(sum);
    }
    for (Index i = 0; i < rows; ++i) {
      const Row y(s.y, top + i);
      const Vector factor = all(is_log ? 1 : 1 / sums[i]), shift = all(is_log ? std::log(sums[i]) : 0);
      WEFT_FOR_COLUMNS(s.n, is_plain, columns.store(hn::MulSub(columns.load(y), factor, shift), y))
    }
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
