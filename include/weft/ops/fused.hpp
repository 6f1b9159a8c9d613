// The names of weft's fused ops, which docs/fusion.md describes, and what a pass needs to build them.
#pragma once

#include <string_view>

#include "weft/ir/graph.hpp"
#include "weft/ops/activations.hpp"

namespace weft::inline v1::fused {

/// Independent linears of any shapes, in one call.
inline constexpr std::string_view grouped_linear = "weft.grouped_linear";
/// The same with an activation for each member, and optionally with the results joined.
inline constexpr std::string_view grouped_linear_with_epilogue = "weft.grouped_linear.fused";
/// Independent layer norms, in one call.
inline constexpr std::string_view grouped_layer_norm = "weft.grouped_layer_norm";
/// Independent calls of one pointwise op, in one call.
inline constexpr std::string_view grouped_pointwise = "weft.grouped_pointwise";
/// A matrix product that reads either operand transposed.
inline constexpr std::string_view transposed_matmul = "weft.transposed_matmul";

/// In a weight's metadata, this key lets the CPU executor pack the weight once, when it prepares a plan.
inline constexpr std::string_view prepack_mark = "prepack";

/// Null unless the call is an activation, in place or not.
const ActivationDef* activation_of(const OpDef& op, const Arg& approximate);

/// Null unless the node is an activation that writes nothing.
const ActivationDef* activation_of(Node node);

}  // namespace weft::inline v1::fused

#ifndef WEFT_COMPILED
#include "weft/detail/ops/fused_impl.hpp"
#endif
