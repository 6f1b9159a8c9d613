#pragma once

#include "weft/detail/passes/fusion/batching.hpp"
#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/passes/fusion/batch_layernorm.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// layer_norm(x_i, w_i, b_i) = grouped_layer_norm(x, w, b, activations)[i]
inline bool as_grouped_layer_norm(std::span<const Node> members, Rewrite& rw) {
  if (!rw.can_emit(fused::grouped_layer_norm)) return false;
  const Epilogues epilogues(rw, members, fused::grouped_layer_norm);
  const CallArgs args{operands_of(members, "input"),      operands_of(members, "weight"), operands_of(members, "bias"),
                      members[0].arg("normalized_shape"), members[0].arg("eps"),          epilogues.activations()};
  epilogues.replace_with(rw, rw.call(fused::grouped_layer_norm, args, members.size()));
  return true;
}

inline std::optional<Key> layer_norm_key(Node node) {
  return node.has_role(OpRole::layer_norm) && has_one_used_result(node) ? batch_key(node) : std::nullopt;
}

}  // namespace detail

WEFT_INLINE Pass batch_layernorm() {
  return pass_helpers::fusion_pass_of("batch_layernorm", Stage::pre_grad,
                                      "independent layer norms of one shape become one", [](const PassContext& pass) {
                                        return detail::batching(pass, detail::layer_norm_key,
                                                                detail::as_grouped_layer_norm);
                                      });
}

}  // namespace weft::inline v1::passes
