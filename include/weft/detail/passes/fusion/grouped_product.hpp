// Turns independent matrix products into one grouped product, which reads its operands without copying them.
#pragma once

#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/detail/passes/fusion/products.hpp"

namespace weft::inline v1::passes::detail {

/// Returns the product's input as it was before core ATen flattened it into rows, since that reshape may be a copy.
/// Returns the input itself if the earlier value cannot stand in for it.
inline Value unflattened_input(const Rewrite& rw, const MatrixProduct& product) {
  const Value source = before_reshapes(product.input);
  const bool has_same_rows = source.size(-1) == product.depth() && product.bias.rank() <= 1 && is_static(source.meta());
  return has_same_rows && is_immutable(rw, source) && is_immutable(rw, product.input) ? source : product.input;
}

/// activation_i(x_i · w_iᵀ + b_i) = grouped_linear(x, w, b, activations)[i]
///
/// The activations are optional, and a bias may come from an `add` after its product.
inline void fuse_as_grouped_linear(std::span<const Node> members, Rewrite& rw) {
  const MatrixProducts products(members);
  std::vector<bool> lacks_bias;
  for (const MatrixProduct& product : products) lacks_bias.push_back(!product.bias);
  const Epilogues epilogues(rw, members, fused::grouped_linear_with_epilogue, lacks_bias);
  Values inputs, weights, biases;
  for (std::size_t i = 0; i < members.size(); ++i) {
    inputs.push_back(unflattened_input(rw, products[i]));
    weights.push_back(products[i].as_weight(rw));
    biases.push_back(lacks_bias[i] ? epilogues[i].bias : products[i].bias);
  }
  const Arg::List names = epilogues.activations();
  epilogues.replace_with(rw, names.empty() ? rw.call(fused::grouped_linear, {inputs, weights, biases}, members.size())
                                           : rw.call(fused::grouped_linear_with_epilogue,
                                                     {inputs, weights, biases, names}, members.size()));
}

}  // namespace weft::inline v1::passes::detail
