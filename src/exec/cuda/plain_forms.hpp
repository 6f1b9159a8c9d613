// Tells which loops the chain kernel has short code for, provided that the storages are aligned to 16 bytes.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/cuda/tiling.hpp"

namespace weft::inline v1::detail::gpu {

/// Whether the view is contiguous along `dim`, and all its other strides and its offset are multiples of `bytes`.
inline bool is_aligned_along(const View& view, std::int64_t dim, std::int64_t bytes = 16) {
  std::int64_t bits = view.offset;
  for (std::int64_t d = 0; d < view.rank(); ++d) bits |= d != dim && view.sizes[d] > 1 ? view.strides[d] : 0;
  return view.strides[dim] == 1 && bits * item_size(view.dtype) % bytes == 0;
}

/// Whether the first `count` views are absent or consist of aligned octets along `dim`, and no others are present.
inline bool has_only_octets(const Loop& loop, std::int64_t dim, int count) {
  const DType dtype = loop.result().dtype;
  for (int v = 0; v < loop_views; ++v) {
    const std::optional<View>& view = loop.views[v];
    if (view && (v >= count || view->dtype != dtype || !is_aligned_along(*view, dim))) return false;
  }
  return is_floating(dtype) && dtype < DType::f64 && loop.views[1] && loop.result().sizes[dim] % octet == 0;
}

inline bool has_plain_operands(const Loop& product) {
  const std::int64_t k = product.rank - 1;
  const View& c = product.result();
  return item_size(c.dtype) == 2 && c.sizes[k] % octet == 0 && is_aligned_along(*product.views[1], k) &&
         is_aligned_along(*product.views[2], k);
}

/// A lane stores four adjacent results at once, and adds the same four of the bias to all its rows.
inline bool has_plain_results(const Loop& product) {
  const std::int64_t n = product.rank - 2;
  const View& c = product.result();
  const std::optional<View>& bias = product.views[3];
  return item_size(c.dtype) == 2 && c.sizes[n] % 4 == 0 && is_aligned_along(c, n, 8) &&
         (!bias || (is_aligned_along(*bias, n, 8) && bias->strides[n - 1] == 0));
}

/// A product with one row or one column uses each element of its larger operand once, so tensor cores gain nothing.
inline PlainForm plain_form_of_product(const Loop& product) {
  const std::int64_t k = product.rank - 1, n = k - 1, m = k - 2;
  const View &c = product.result(), &a = *product.views[1], &b = *product.views[2];
  if (c.sizes[m] > 1 && c.sizes[n] > 1) return PlainForm::none;
  if (c.sizes[k] % octet == 0 && is_aligned_along(a, k) && is_aligned_along(b, k)) return PlainForm::dots;
  const bool has_octets = c.sizes[n] % octet == 0 && is_aligned_along(b, n) && is_aligned_along(c, n);
  return has_octets && !product.views[3] ? PlainForm::columns : PlainForm::none;
}

/// Returns the short code for a loop, if there is any.
inline PlainForm plain_form_of(const Loop& loop) {
  const LoopArguments& arguments = loop.arguments;
  const std::int64_t last = loop.rank - 1;
  if (loop.is_product()) return plain_form_of_product(loop);
  if (arguments.kind == LoopKind::map) {
#define WEFT_IS(name) || arguments.formula == Formula::name
    const bool is_listed = arguments.formula == Formula::identity WEFT_PLAIN_FORMULAS(WEFT_IS);
#undef WEFT_IS
    return is_listed && arguments.rounded == 0 && has_only_octets(loop, last, 3) ? PlainForm::map : PlainForm::none;
  }
  if (arguments.kind != LoopKind::lines || loop.combined != 1) return PlainForm::none;
  const LineOp op = arguments.line_op;
  if (op == LineOp::layer_norm || op == LineOp::rms_norm)
    return loop.result().sizes[last] <= std::int64_t{32} * 2 * octet && has_only_octets(loop, last, 4)
               ? PlainForm::norm
               : PlainForm::none;
  if (op == LineOp::softmax || op == LineOp::safe_softmax)
    return loop.result().sizes[last] <= std::int64_t{32} * softmax_elements && loop.views[1] &&
                   loop.views[1]->dtype == loop.result().dtype
               ? PlainForm::softmax
               : PlainForm::none;
  const bool folds = op == LineOp::sum || op == LineOp::mean || op == LineOp::max || op == LineOp::min;
  return folds && has_only_octets(loop, last - 1, 2) ? PlainForm::columns : PlainForm::none;
}

/// Whether the short code needs the view with this number to be aligned.
inline bool moves_in_octets(const Loop& loop, PlainForm form, int view) {
  if (form == PlainForm::dots) return view == 1 || view == 2;
  return form != PlainForm::softmax && !(loop.is_product() && view == 1);
}

/// Returns how many threads share each of a tile's lines in the short code.
inline std::int64_t plain_lanes(PlainForm form, std::int64_t lines, std::int64_t length) {
  const auto for_each_to_take = [&](std::int64_t elements) { return power_of_two_from(divide_up(length, elements)); };
  const std::int64_t spare = chain_threads / power_of_two_from(lines);
  // A thread takes more elements only if there are too few threads.
  const auto between = [&](std::int64_t fewest, std::int64_t most) {
    return std::min(for_each_to_take(fewest), std::max(for_each_to_take(most), spare));
  };
  switch (form) {
    case PlainForm::norm: return std::min<std::int64_t>(between(octet, std::int64_t{2} * octet), 32);
    case PlainForm::softmax: return std::min<std::int64_t>(between(1, softmax_elements), 32);
    case PlainForm::dots: return std::min(for_each_to_take(octet), std::max<std::int64_t>(spare, 4));
    default:
      return std::clamp<std::int64_t>(octet * std::int64_t{chain_threads} / power_of_two_from(lines), 1,
                                      std::min<std::int64_t>(for_each_to_take(4), 32));
  }
}

}  // namespace weft::inline v1::detail::gpu
