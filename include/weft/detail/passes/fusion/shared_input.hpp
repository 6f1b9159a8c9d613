#pragma once

#include "weft/detail/passes/fusion/products.hpp"

namespace weft::inline v1::passes::detail {

/// The biases, joined along their last axis, with zeros for those that are missing. Null if all are.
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

/// Whether anything else reads the value, in any shape. Most inputs have one reader, and need no key.
inline bool is_shared(Value input) {
  const Value source = before_reshapes(input);
  while (input != source && input.data_use_count() == 1) input = input.producer().operand(0);
  return input.data_use_count() > 1;
}

inline std::optional<Key> shared_input_key(Node node) {
  const std::optional<MatrixProduct> product = matrix_product(node);
  if (!product || !is_shared(product->input)) return std::nullopt;
  const Sizes& bias = product->bias.sizes();
  const Sizes bias_rows(bias.begin(), bias.end() - (bias.empty() ? 0 : 1));
  // Core ATen flattens the input anew for each product.
  return Key(before_reshapes(product->input), product->input.sizes(), bias_rows, product->alpha, product->beta);
}

/// The joined weight and bias pass through `finish`.
inline void fuse_shared_input(std::span<const Node> members, Rewrite& rw, FunctionRef<Value(Value)> finish) {
  const MatrixProducts products(members);
  const MatrixProduct& first = products[0];
  const Value x = all_same(products.all(&MatrixProduct::input))
                      ? first.input
                      : reshape_to(rw, before_reshapes(first.input), first.input.sizes());
  Arg::List widths;
  for (const MatrixProduct& each : products)
    widths.push_back(each.weight ? rw.size(each.weight, 0) : rw.size(each.right, 1));
  // A graph in core ATen stays in it.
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
