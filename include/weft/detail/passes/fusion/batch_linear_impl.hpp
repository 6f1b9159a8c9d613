#pragma once

#include "weft/detail/passes/fusion/batching.hpp"
#include "weft/detail/passes/fusion/grouped_product.hpp"
#include "weft/passes/fusion/batch_linear.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the fusion that batches products of one shape. `ops` names the ops that the fusion accepts. With
/// `expands_biases`, each bias is expanded to the shape of the result, so that the members' biases may differ in shape.
inline Fusion batch_product_fusion(const PassContext& pass, std::vector<std::string_view> ops, bool expands_biases) {
  const auto key = [ops = std::move(ops), expands_biases](Node node) -> std::optional<Key> {
    const std::optional<MatrixProduct> product = matrix_product(node);
    if (!product || product->input.rank() < 2 || std::ranges::count(ops, node.op().name) == 0) return std::nullopt;
    Key made(product->input.sizes(), node.result().sizes(), static_cast<bool>(product->bias));
    if (product->is_scaled()) made.add(product->alpha).add(product->beta);
    if (product->bias && !expands_biases) made.add(product->bias.sizes());
    return made;
  };
  return batching(pass, key, [](std::span<const Node> members, Rewrite& rw) {
    const bool fits = rw.can_emit(fused::grouped_linear) && !MatrixProducts(members.first(1))[0].is_scaled();
    if (fits) fuse_as_grouped_linear(members, rw);
    return fits;
  });
}

}  // namespace detail

WEFT_INLINE Pass batch_linear() {
  return pass_helpers::fusion_pass_of(
      "batch_linear", Stage::pre_grad, "independent linears of one shape become one batched product",
      [](const PassContext& pass) {
        return detail::batch_product_fusion(pass, {"aten.linear", "aten.matmul"}, false);
      });
}

WEFT_INLINE Pass batch_linear_post_grad() {
  return pass_helpers::fusion_pass_of(
      "batch_linear_post_grad", Stage::post_grad, "independent mm or addmm of one shape become one batched product",
      [](const PassContext& pass) {
        return detail::batch_product_fusion(pass, {"aten.mm", "aten.addmm", "aten.bmm"},
                                            pass.option<bool>("shape_broadcast_batch_linear"));
      });
}

}  // namespace weft::inline v1::passes
