// Independent matrix products of any shapes become one grouped product, which reads its operands where they lie.
#pragma once

#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/detail/passes/fusion/matrix_product.hpp"

namespace weft::inline v1 {
namespace detail {

/// The input from before core ATen flattened it into rows, which may have been a copy.
inline Value unflattened_input(const Rewrite& rw, const MatrixProduct& product) {
  const Value source = before_reshapes(product.input);
  const bool has_same_rows = source.size(-1) == product.depth() && product.bias.rank() <= 1 && is_static(source.meta());
  return has_same_rows && is_settled(rw, source) && is_settled(rw, product.input) ? source : product.input;
}

inline void fuse_as_grouped_linear(std::span<const Node> members, Rewrite& rw) {
  const MatrixProducts products(members);
  std::vector<bool> lacks_bias;
  for (const MatrixProduct& product : products) lacks_bias.push_back(!product.bias);
  const Epilogues epilogues(rw, members, fused_grouped_linear, lacks_bias);
  Values inputs, weights, biases;
  for (std::size_t i = 0; i < members.size(); ++i) {
    inputs.push_back(unflattened_input(rw, products[i]));
    weights.push_back(products[i].as_weight(rw));
    biases.push_back(lacks_bias[i] ? epilogues[i].bias : products[i].bias);
  }
  const Arg::List names = epilogues.activations();
  epilogues.replace_with(rw, names.empty()
                                 ? rw.call(grouped_linear, {inputs, weights, biases}, members.size())
                                 : rw.call(fused_grouped_linear, {inputs, weights, biases, names}, members.size()));
}

inline Fusion group_linear_fusion(const PassContext& pass) {
  // Where the pass was asked for by name, it goes on, so that each group gets the remark that the target lacks the op.
  const bool is_in_vain = pass.uses_cost_model && !pass.rewriter.can_emit(grouped_linear);
  const auto largest = static_cast<double>(pass.option<std::int64_t>("max_fuse_tensor_size_group_linear"));
  const auto key = [=](Node node) -> std::optional<Key> {
    const std::optional<MatrixProduct> product = is_in_vain ? std::nullopt : matrix_product(node);
    if (!product || product->is_scaled()) return std::nullopt;
    const Sizes& sizes = product->input.sizes();
    const Size rows = weft::product(Sizes(sizes.begin(), sizes.end() - 1));
    const bool fits = std::max({estimated(rows), estimated(product->depth()), estimated(product->width())}) <= largest;
    return fits ? std::optional(Key()) : std::nullopt;
  };
  return {key, fuse_as_grouped_linear, true};
}

}  // namespace detail

namespace passes {

inline Pass group_linear() {
  return detail::fusion_pass_of("group_linear", Stage::post_grad,
                                "independent products of any shapes become one grouped product",
                                detail::group_linear_fusion);
}

}  // namespace passes
}  // namespace weft::inline v1
