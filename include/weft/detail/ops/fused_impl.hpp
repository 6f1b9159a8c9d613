#pragma once

#include "weft/ops/fused.hpp"

namespace weft::inline v1::fused {

WEFT_INLINE const ActivationDef* activation_of(const OpDef& op, const Arg& approximate) {
  const auto* found = std::ranges::find_if(activations, [&](const ActivationDef& each) {
    return (op.name == each.op || op.functional_twin == each.op) &&
           (each.variant.empty() || approximate == std::string(each.variant));
  });
  return found == activations.end() ? nullptr : found;
}

WEFT_INLINE const ActivationDef* activation_of(Node node) {
  const bool is_plain = node.op().family == OpFamily::pointwise && !node.effects().writes;
  return is_plain ? activation_of(node.op(), node.arg("approximate")) : nullptr;
}

}  // namespace weft::inline v1::fused
