#pragma once

#include "weft/detail/passes/fusion/grouped_product.hpp"
#include "weft/passes/fusion/group_linear.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// x_i · w_iᵀ + b_i = grouped_linear(x, w, b)[i], for products of any shapes up to the size limit
inline Fusion group_linear_fusion(const PassContext& pass) {
  // If the target lacks the op, a pipeline with a cost model skips the search for groups. A pass that was requested by
  // name still searches, so that each group gets a remark that the target lacks the op.
  const bool skips_all = pass.uses_cost_model && !pass.rewriter.can_emit(fused::grouped_linear);
  const auto largest = static_cast<double>(pass.option<std::int64_t>("max_fuse_tensor_size_group_linear"));
  const auto key = [=](Node node) -> std::optional<Key> {
    const std::optional<MatrixProduct> product = skips_all ? std::nullopt : matrix_product(node);
    if (!product || product->is_scaled()) return std::nullopt;
    const Sizes& sizes = product->input.sizes();
    const Size rows = weft::product(Sizes(sizes.begin(), sizes.end() - 1));
    const bool fits = std::max({estimated(rows), estimated(product->depth()), estimated(product->width())}) <= largest;
    return fits ? std::optional(Key()) : std::nullopt;
  };
  return {key, fuse_as_grouped_linear, true};
}

}  // namespace detail

WEFT_INLINE Pass group_linear() {
  return pass_helpers::fusion_pass_of("group_linear", Stage::post_grad,
                                      "independent products of any shapes become one grouped product",
                                      detail::group_linear_fusion);
}

}  // namespace weft::inline v1::passes
