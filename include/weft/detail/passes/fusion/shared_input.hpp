// Fuses matrix products that share their input into one wide product, for `batch_linear_lhs` and `concat_linear`.
// `batch_conv_lhs` joins its biases in the same way.
#pragma once

#include "weft/detail/passes/fusion/products.hpp"

namespace weft::inline v1::passes::detail {

/// Concatenates the biases along their last axis, after expanding each to its member's width. A null bias becomes
/// zeros. Returns null if all biases are null.
inline Value joined_biases(Rewrite& rw, Values biases, const Arg::List& widths) {
  const auto present = std::ranges::find_if(biases, [](Value bias) { return static_cast<bool>(bias); });
  if (present == biases.end()) return {};
  const Value like = *present;
  for (std::size_t i = 0; i < biases.size(); ++i) {
    Value& bias = biases[i];
    if (!bias) {
      bias = zeros_like(rw, like, {widths[i]});
    } else if (bias.size(-1) != (widths[i].get<Value>() ? widths[i].get<Value>()->type().scalar()->value
                                                        : widths[i].value_or<std::int64_t>(0))) {
      Arg::List full(std::max<std::size_t>(bias.sizes().size(), 1), -1);
      full.back() = widths[i];
      bias = rw.expand(bias, full);
    }
  }
  return rw.cat(biases, -1);
}

/// Returns whether `input`, or a value of which `input` is a reshape, has several readers. Most inputs have only one
/// reader, so this test saves building a key for most products.
inline bool is_shared(Value input) {
  const Value source = before_reshapes(input);
  while (input != source && input.data_use_count() == 1) input = input.producer().operand(0);
  return input.data_use_count() > 1;
}

/// Returns a key that is equal for products which can be joined, or none if `node` is not a matrix product with a
/// shared input.
inline std::optional<Key> shared_input_key(Node node) {
  const std::optional<MatrixProduct> product = matrix_product(node);
  if (!product || !is_shared(product->input)) return std::nullopt;
  const Sizes& bias = product->bias.sizes();
  const Sizes bias_rows(bias.begin(), bias.end() - (bias.empty() ? 0 : 1));
  // Core ATen flattens the input separately for each product, so the key holds the value before any reshapes.
  return Key(before_reshapes(product->input), product->input.sizes(), bias_rows, product->alpha, product->beta);
}

/// x · w_iᵀ + b_i = split(linear(x, cat(w), cat(b)))[i]
///
/// `finish` is applied to the joined weight and to the joined bias, which may be null, and the product uses its
/// results.
inline void fuse_shared_input(std::span<const Node> members, Rewrite& rw, FunctionRef<Value(Value)> finish) {
  const MatrixProducts products(members);
  const MatrixProduct& first = products[0];
  const Value x = all_same(products.all(&MatrixProduct::input))
                      ? first.input
                      : reshape_to(rw, before_reshapes(first.input), first.input.sizes());
  Arg::List widths;
  for (const MatrixProduct& each : products)
    widths.push_back(each.weight ? rw.size(each.weight, 0) : rw.size(each.right, 1));
  // If the first member is an `mm` or an `addmm`, the wide product is too, so that the graph stays in core ATen.
  const bool is_core = is_core_product(members[0]);
  const Value joined = products.joined_weight(rw, 0);
  const Value bias = finish(joined_biases(rw, products.all(&MatrixProduct::bias), widths));
  const Value weight = finish(is_core ? rw.permute(joined, {1, 0}) : joined);
  const Value wide = !is_core ? rw.linear(x, weight, bias)
                     : bias   ? rw("aten.addmm", {bias, x, weight, first.beta, first.alpha})
                              : rw("aten.mm", {x, weight});
  rw.replace(members, rw.split(wide, widths, -1));
}

}  // namespace weft::inline v1::passes::detail
