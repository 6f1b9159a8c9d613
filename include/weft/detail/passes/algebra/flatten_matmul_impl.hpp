#pragma once

#include "weft/detail/passes/algebra/quantization.hpp"
#include "weft/passes/algebra/flatten_matmul.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns whether the rows of a batch are evenly spaced, where the dimension `row_dim` counts the rows of each matrix.
/// ATen's test makes no exception for a dimension of size 1, so neither does this one.
inline bool has_even_rows(const TensorMeta& batch, std::int64_t row_dim) {
  const Sizes& strides = batch.layout->strides;
  for (std::int64_t outer = batch.rank() - 3, inner = row_dim; outer >= 0; inner = outer--) {
    if (strides[outer] != strides[inner] * batch.sizes[inner]) return false;
  }
  return true;
}

/// x · w = reshape(flatten(x) · w), and w · x = reshape(flatten(xᵀ) · wᵀ)ᵀ
inline void flatten_batch(const Match& match, Rewrite& rw) {
  const Node node = match.root();
  const bool is_linear = node.is("aten.linear"), on_left = !is_linear && node.operand(0).rank() < 3;
  const Value batch = node.operand(on_left ? 1 : 0), w = node.operand(on_left ? 0 : 1), bias = node.operand(2);
  if (batch.rank() < 3 || w.rank() > 2 || bias.rank() > 1 || !batch.meta().layout || is_empty(batch.meta())) return;
  if (!rw.is_constant(w) || rw.is_constant(node) || is_dequantized(w)) return;

  const std::int64_t row_dim = batch.rank() - (on_left ? 1 : 2);
  const Size rows = batch.size(row_dim), depth = batch.size(on_left ? -2 : -1);
  const Size matrices = product(Sizes(batch.sizes().begin(), batch.sizes().end() - 2));
  const bool transposes_result = on_left && w.rank() == 2, is_even = has_even_rows(batch.meta(), row_dim);
  const Input* stored = before_views(w).input();
  const bool aten_flattens =
      (stored && stored->requires_grad) || (is_even && !transposes_result) || (bias && is_contiguous(batch.meta()));
  if (aten_flattens || matrices == 1) return;
  // From about this many rows on, `bmm` is measured to be faster than copying the batch for one product.
  constexpr std::int64_t many_rows = 16;
  if (surely(less_equal(many_rows, rows))) return rw.decline("its matrices have enough rows for bmm");

  // Swapping a dimension of size 1 moves no element, so the reshapes can do that.
  const bool swaps = on_left && rows != 1;
  const Value x = reshape_to(rw, swaps ? rw.transpose(batch, -2, -1) : batch, {matrices * rows, depth});
  const Value y = is_linear || transposes_result ? rw.linear(x, w, bias) : rw("aten.matmul", {x, w});
  Sizes sizes = node.result().sizes();
  if (!swaps || !transposes_result) return rw.replace(node, reshape_to(rw, y, sizes, batch));
  std::swap(sizes.end()[-2], sizes.back());
  rw.replace(node, rw.contiguous_copy(rw.transpose(reshape_to(rw, y, sizes, batch), -2, -1)));
}

}  // namespace detail

WEFT_INLINE Pass flatten_matmul() {
  Pass made =
      rule_pass("flatten_matmul", Stage::freezing, "a batch times a constant matrix becomes one product of rows",
                {{pattern::one_of({"aten.matmul", "aten.linear"}), detail::flatten_batch}});
  // A back end with the fused ops does not run ATen's `matmul`.
  made.run = [run = std::move(made.run)](PassContext& pass) {
    return pass.rewriter.can_emit(fused::grouped_linear) ? Status() : run(pass);
  };
  return made;
}

}  // namespace weft::inline v1::passes
