// Tells from their strides which elements two views of one storage can have in common. The views are not empty.
#pragma once

#include <numeric>

#include "exec/kernel/view.hpp"

namespace weft::inline v1::detail {

/// A view, divided at a stride. Modulo `period`, all of its elements lie within `span` elements of its offset.
struct Residues {
  /// The greatest common divisor of the strides from the dividing one on, which is 0 if there are none.
  std::int64_t period = 0, span = 1;

  /// Leaves out the dimension `skipped`.
  static Residues of(const View& view, std::int64_t dividing_stride, std::int64_t skipped = -1) {
    Residues residues;
    for (std::int64_t d = 0; d < view.rank(); ++d) {
      if (d == skipped || view.sizes[d] == 1) continue;
      if (view.strides[d] >= dividing_stride) {
        residues.period = std::gcd(residues.period, view.strides[d]);
      } else {
        residues.span += (view.sizes[d] - 1) * view.strides[d];
      }
    }
    return residues;
  }
};

constexpr std::int64_t floored_remainder(std::int64_t x, std::int64_t divisor) {
  return (x % divisor + divisor) % divisor;
}

/// Returns false only if the views have no element in common.
inline bool may_overlap(const View& a, const View& b) {
  if (a.storage != b.storage) return false;
  if (item_size(a.dtype) != item_size(b.dtype)) return true;
  if (a.offset + a.span() <= b.offset || b.offset + b.span() <= a.offset) return false;
  // Two ranges of columns interleave without touching.
  return std::ranges::none_of(a.strides, [&](std::int64_t stride) {
    const Residues of_a = Residues::of(a, stride), of_b = Residues::of(b, stride);
    const std::int64_t period = std::gcd(of_a.period, of_b.period);
    const std::int64_t distance = period == 0 ? 0 : floored_remainder(b.offset - a.offset, period);
    return of_a.span <= distance && distance + of_b.span <= period;
  });
}

/// Whether each element of `written` can be computed from the element of `read` at the same coordinates, in any order.
inline bool is_free_of_races(const View& read, const View& written) {
  const bool is_same = read.offset == written.offset && item_size(read.dtype) == item_size(written.dtype) &&
                       read.broadcast_to(written.sizes).strides == written.strides;
  return is_same || !may_overlap(read, written);
}

/// Cuts dimension `dim_a` of `a` and dimension `dim_b` of `b` into `parts` equal parts each. Returns true only if an
/// element that the views have in common lies in parts with the same number.
inline bool have_matching_parts(const View& a, std::int64_t dim_a, const View& b, std::int64_t dim_b,
                                std::int64_t parts) {
  const std::int64_t step = a.sizes[dim_a] / parts * a.strides[dim_a];
  if (step == 0 || step != b.sizes[dim_b] / parts * b.strides[dim_b] || item_size(a.dtype) != item_size(b.dtype))
    return false;
  const Residues of_a = Residues::of(a, step, dim_a), of_b = Residues::of(b, step, dim_b);
  const std::int64_t span_a = of_a.span + step - a.strides[dim_a], span_b = of_b.span + step - b.strides[dim_b];
  const std::int64_t period = std::gcd(of_a.period, of_b.period);
  if (period != 0 && period < parts * step) return false;
  // Modulo the period, two elements of parts with the same number must be less than one step apart.
  std::int64_t distance = b.offset - a.offset;
  if (period != 0) distance = floored_remainder(distance + step, period) - step;
  return distance + span_b <= step && span_a - distance <= step;
}

}  // namespace weft::inline v1::detail
