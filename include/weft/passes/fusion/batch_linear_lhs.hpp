// Linears of one input, whatever their widths, become one:
//
//     x · w_iᵀ + b_i  =  split(linear(x, cat(w), cat(b)))[i]
#pragma once

#include "weft/passes/fusion/batch_linear.hpp"

namespace weft::inline v1 {
namespace detail {

inline std::optional<Key> shared_input_key(Node node) {
  if (!is_matrix_linear(node)) return std::nullopt;
  const Value bias = node.operand("bias");
  // Biases are joined along their last axis, so the others must agree.
  const Sizes rows(bias.sizes().begin(), bias.sizes().end() - (bias.rank() > 0 ? 1 : 0));
  return Key(node.operand("input"), static_cast<bool>(bias), rows);
}

inline void fuse_shared_input(std::span<const Node> members, Rewrite& rw) {
  const Values weights = operands_of(members, "weight");
  Values biases = operands_of(members, "bias");
  Arg::List widths;
  for (std::size_t i = 0; i < members.size(); ++i) {
    widths.push_back(rw.size(weights[i], 0));
    if (!biases[i] || biases[i].size(-1) == weights[i].size(0)) continue;
    Arg::List full(std::max<std::size_t>(biases[i].sizes().size(), 1), -1);
    full.back() = widths.back();
    biases[i] = rw.expand(biases[i], full);
  }
  const Value weight = rw.cat(weights), bias = biases[0] ? rw.cat(biases, -1) : Value();
  const Value wide = rw.linear(members[0].operand("input"), weight, bias);
  rw.replace(members, rw.split(wide, widths, -1));
}

}  // namespace detail

namespace passes {

inline Pass batch_linear_lhs() {
  return fusion_pass("batch_linear_lhs", Stage::pre_grad, "linears of one input become one wide linear and a split",
                     {detail::shared_input_key, detail::fuse_shared_input});
}

}  // namespace passes
}  // namespace weft::inline v1
