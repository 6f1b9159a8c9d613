// Independent matrix products of one shape become one batched product:
//
//     x_i · w_iᵀ + b_i  =  baddbmm(stack(b), stack(x), stack(w)ᵀ)[i]
//
// A target that has `weft.grouped_linear` gets that instead, and so stacks nothing.
#pragma once

#include <span>

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {
namespace detail {

/// The matrix of which `matrix` is the transpose, if a node says so; else null.
inline Value transposed_source(Value matrix) {
  const Node node = matrix.producer();
  const bool swaps = node.is("aten.t") || node.is("aten.mT") || node.is("aten.numpy_T") ||
                     (node.is("aten.permute") && node.arg("dims") == Arg::list({1, 0})) ||
                     (node.is("aten.transpose.int") && node.arg("dim0") != node.arg("dim1"));
  return swaps ? node.operand(0) : Value();
}

/// The biases as one [members, rows or 1, columns or 1] tensor. They broadcast from the right, so the axes that they
/// lack go after the members' axis.
inline Value stack_biases(Rewrite& rw, const Values& biases, Value stacked_inputs) {
  const Sizes& sizes = biases[0].sizes();
  const bool same_for_all_rows = sizes.empty() || biases[0].meta().numel() == sizes.back();
  Value stacked = rw.stack(biases);
  while (rw.ok() && stacked.rank() < (same_for_all_rows ? 3 : stacked_inputs.rank()))
    stacked = rw.unsqueeze(stacked, 1);
  if (stacked.rank() == 3) return stacked;
  if (!same_for_all_rows) {
    Arg::List full = rw.sizes(stacked_inputs);
    full.back() = -1;
    stacked = rw.expand(stacked, full);
  }
  return rw.flatten(stacked, 1, -2);
}

/// `right` is already stacked, as [members, k, n].
inline Values batched_product(Rewrite& rw, const Values& inputs, Value right, const Values& biases, const Arg& beta = 1,
                              const Arg& alpha = 1) {
  const Value stacked = rw.stack(inputs);
  const Value left = stacked.rank() == 3 ? stacked : rw.flatten(stacked, 1, -2);
  Value product = biases[0] ? rw("aten.baddbmm", {stack_biases(rw, biases, stacked), left, right, beta, alpha})
                            : rw("aten.bmm", {left, right});
  if (stacked.rank() > 3) {
    Arg::List sizes = rw.sizes(stacked);
    sizes.back() = rw.size(right, -1);
    product = rw.reshape(product, sizes);
  }
  return rw.unbind(product, inputs.size());
}

inline Key product_key(Value left, Value right, Value bias) {
  return Key(left.sizes(), right.sizes(), static_cast<bool>(bias), bias.sizes());
}

inline bool is_matrix_linear(Node node) {
  return node.is("aten.linear") && is_floating(node.result().dtype()) && node.operand("weight").rank() == 2;
}

inline std::optional<Key> linear_key(Node node) {
  if (!is_matrix_linear(node) || node.operand("input").rank() < 2) return std::nullopt;
  return product_key(node.operand("input"), node.operand("weight"), node.operand("bias"));
}

inline void fuse_linears(std::span<const Node> members, Rewrite& rw) {
  const Values x = operands_of(members, "input"), w = operands_of(members, "weight"), b = operands_of(members, "bias");
  rw.replace(members, rw.can_emit("weft.grouped_linear") ? rw.call("weft.grouped_linear", {x, w, b}, members.size())
                                                         : batched_product(rw, x, rw.transpose(rw.stack(w), 1, 2), b));
}

inline std::optional<Key> mm_key(Node node) {
  if (!(node.is("aten.mm") || node.is("aten.addmm")) || !is_floating(node.result().dtype())) return std::nullopt;
  if (node.is("aten.mm")) return product_key(node.operand("self"), node.operand("mat2"), {});
  return product_key(node.operand("mat1"), node.operand("mat2"), node.operand("self"))
      .add(node.arg("beta"))
      .add(node.arg("alpha"));
}

inline void fuse_mms(std::span<const Node> members, Rewrite& rw) {
  const bool has_bias = members[0].is("aten.addmm");
  const Arg beta = has_bias ? members[0].arg("beta") : 1, alpha = has_bias ? members[0].arg("alpha") : 1;
  const Values x = operands_of(members, has_bias ? "mat1" : "self"), right = operands_of(members, "mat2");
  const Values b = has_bias ? operands_of(members, "self") : Values(members.size());

  // Core ATen spells a linear's weight as a transpose. Looking through it spares a view each, and a transposing copy.
  Values w;
  for (const Value matrix : right) w.push_back(transposed_source(matrix));
  if (rw.can_emit("weft.grouped_linear") && beta.number() == 1.0 && alpha.number() == 1.0) {
    for (std::size_t i = 0; i < w.size(); ++i) w[i] = w[i] ? w[i] : rw.transpose(right[i], 0, 1);
    return rw.replace(members, rw.call("weft.grouped_linear", {x, w, b}, members.size()));
  }
  const Value stacked = std::ranges::count(w, Value()) == 0 ? rw.transpose(rw.stack(w), 1, 2) : rw.stack(right);
  rw.replace(members, batched_product(rw, x, stacked, b, beta, alpha));
}

}  // namespace detail

namespace passes {

inline Pass batch_linear() {
  return fusion_pass("batch_linear", Stage::pre_grad, "independent linears of one shape become one batched product",
                     {detail::linear_key, detail::fuse_linears});
}

inline Pass batch_linear_post_grad() {
  return fusion_pass("batch_linear_post_grad", Stage::post_grad,
                     "independent mm or addmm of one shape become one batched product",
                     {detail::mm_key, detail::fuse_mms});
}

}  // namespace passes
}  // namespace weft::inline v1
