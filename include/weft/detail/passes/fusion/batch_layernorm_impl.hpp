#pragma once

#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/detail/passes/fusion/shared_input.hpp"
#include "weft/passes/fusion/batch_layernorm.hpp"

namespace weft::inline v1::passes {
namespace detail {

inline std::optional<Key> layer_norm_key(Node node) {
  if (!node.has_role(OpRole::layer_norm)) return std::nullopt;
  // The mean and rstd results must be unused, because their dtype varies with the device.
  for (std::size_t i = 1; i < node.result_count(); ++i) {
    if (node.result(i).use_count() > 0) return std::nullopt;
  }
  Key key(node.operand(0).sizes(), node.arg("normalized_shape").items().size(), node.arg("eps"));
  for (const Value affine : {node.operand("weight"), node.operand("bias")}) key.add(affine ? affine.dtype() : Arg());
  return key;
}

/// layer_norm(x_i, w_i, b_i) = (layer_norm(stack(x)) * stack(w) + stack(b))[i]
///
/// A target that has `weft.grouped_layer_norm` gets that op instead.
inline void fuse_layer_norms(std::span<const Node> members, Rewrite& rw) {
  const Node first = members[0];
  const Values x = operands_of(members, "input"), w = operands_of(members, "weight"), b = operands_of(members, "bias");
  const Arg shape = first.arg("normalized_shape"), eps = first.arg("eps");
  if (rw.can_emit(fused::grouped_layer_norm)) {
    const Epilogues epilogues(rw, members, fused::grouped_layer_norm);
    return epilogues.replace_with(
        rw, rw.call(fused::grouped_layer_norm, {x, w, b, shape, eps, epilogues.activations()}, x.size()));
  }

  // If all members share their weight and bias, the layer norm applies them itself, and they need no stack.
  const bool is_shared = all_same(w) && all_same(b);
  const CallArgs args{stacked(rw, x), shape, is_shared ? w[0] : Value(), is_shared ? b[0] : Value(), eps};
  Value y = rw.call(first.op().name, args, first.result_count())[0];
  if (!is_shared) {
    const Value scale = w[0] ? stacked_for_rank(rw, w, y.rank()) : Value();
    const Value shift = b[0] ? stacked_for_rank(rw, b, y.rank()) : Value();
    y = !scale ? rw.add(y, shift) : !shift ? rw.mul(y, scale) : rw("aten.addcmul", {shift, y, scale});
    y = cast_like(rw, y, x[0]);  // Weights in f32 may have promoted a half-precision result.
  }
  const Values results = rw.unbind(y, members.size());
  for (std::size_t i = 0; i < members.size(); ++i) rw.replace(members[i].result(), results[i]);
}

}  // namespace detail

WEFT_INLINE Pass batch_layernorm() {
  return fusion_pass("batch_layernorm", Stage::pre_grad, "independent layer norms of one shape become one",
                     {detail::layer_norm_key, detail::fuse_layer_norms});
}

}  // namespace weft::inline v1::passes
