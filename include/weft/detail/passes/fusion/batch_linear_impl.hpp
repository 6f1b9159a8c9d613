#pragma once

#include "weft/detail/passes/fusion/grouped_product.hpp"
#include "weft/passes/fusion/batch_linear.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Stacks the biases into one tensor of shape [members, rows or 1, columns or 1]. Broadcasting aligns shapes from the
/// right, so any axes that the biases lack are inserted after the members' axis.
inline Value stack_biases(Rewrite& rw, const Values& biases, Value stacked_inputs) {
  const Sizes& sizes = biases[0].sizes();
  const bool same_for_all_rows = sizes.empty() || biases[0].meta().numel() == sizes.back();
  Value all = stacked_for_rank(rw, biases, same_for_all_rows ? 3 : stacked_inputs.rank());
  if (!same_for_all_rows && all.rank() > 3) {
    Arg::List full = rw.sizes(stacked_inputs);
    full.back() = -1;
    all = rw.expand(all, full);
  }
  return merge_dims(rw, all, 1, all.rank() - 2);
}

/// x_i · w_iᵀ + b_i = baddbmm(stack(b), stack(x), stack(w)ᵀ)[i]
///
/// A target that has `weft.grouped_linear` gets that op instead, provided that `alpha` and `beta` are 1.
inline void fuse_as_batch(std::span<const Node> members, Rewrite& rw, bool expands_biases) {
  const MatrixProducts products(members);
  const MatrixProduct& first = products[0];
  if (!first.is_scaled() && rw.can_emit(fused::grouped_linear)) return fuse_as_grouped_linear(members, rw);

  const Value right = products.all_have_weights()
                          ? rw.transpose(stacked(rw, products.all(&MatrixProduct::weight)), 1, 2)
                          : stacked(rw, products.as_rights(rw));
  const Value inputs = stacked(rw, products.all(&MatrixProduct::input));
  const Value left = merge_dims(rw, inputs, 1, inputs.rank() - 2);
  Values biases = products.all(&MatrixProduct::bias);
  if (first.bias && expands_biases) {
    const Arg::List full{rw.size(left, 1), rw.size(right, 2)};
    for (Value& bias : biases) bias = rw.expand(bias, full);
  }
  const Value batch = first.bias
                          ? rw("aten.baddbmm", {stack_biases(rw, biases, inputs), left, right, first.beta, first.alpha})
                          : rw("aten.bmm", {left, right});
  const Sizes sizes = with_dim(members[0].result().sizes(), 0, std::ssize(members));
  rw.replace(members, rw.unbind(reshape_to(rw, batch, sizes, inputs), members.size()));
}

/// Returns the fusion that batches products of one shape. `ops` names the ops that the fusion accepts. With
/// `expands_biases`, each bias is expanded to the shape of the result, so that the members' biases may differ in shape.
inline Fusion batch_product_fusion(std::vector<std::string_view> ops, bool expands_biases) {
  const auto key = [ops = std::move(ops), expands_biases](Node node) -> std::optional<Key> {
    const std::optional<MatrixProduct> product = matrix_product(node);
    if (!product || product->input.rank() < 2 || std::ranges::count(ops, node.op().name) == 0) return std::nullopt;
    Key made(product->input.sizes(), node.result().sizes(), static_cast<bool>(product->bias));
    if (product->is_scaled()) made.add(product->alpha).add(product->beta);
    if (product->bias && !expands_biases) made.add(product->bias.sizes());
    return made;
  };
  return {key, [=](std::span<const Node> members, Rewrite& rw) { fuse_as_batch(members, rw, expands_biases); }};
}

}  // namespace detail

WEFT_INLINE Pass batch_linear() {
  return fusion_pass("batch_linear", Stage::pre_grad, "independent linears of one shape become one batched product",
                     detail::batch_product_fusion({"aten.linear", "aten.matmul"}, false));
}

WEFT_INLINE Pass batch_linear_post_grad() {
  return pass_helpers::fusion_pass_of(
      "batch_linear_post_grad", Stage::post_grad, "independent mm or addmm of one shape become one batched product",
      [](const PassContext& pass) {
        return detail::batch_product_fusion({"aten.mm", "aten.addmm", "aten.bmm"},
                                            pass.option<bool>("shape_broadcast_batch_linear"));
      });
}

}  // namespace weft::inline v1::passes
