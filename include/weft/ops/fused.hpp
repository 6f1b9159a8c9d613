// The names of weft's fused ops, and the queries that a pass needs in order to build them. docs/fusion.md describes the
// ops.
#pragma once

#include <string_view>

#include "weft/ir/graph.hpp"
#include "weft/ops/activations.hpp"

namespace weft::inline v1::fused {

/// The op that computes independent linear layers of any shapes in one call.
inline constexpr std::string_view grouped_linear = "weft.grouped_linear";
/// The form of `grouped_linear` that can also apply an activation to each result, and concatenate the results.
inline constexpr std::string_view grouped_linear_with_epilogue = "weft.grouped_linear.fused";
/// The op that computes independent layer norms in one call.
inline constexpr std::string_view grouped_layer_norm = "weft.grouped_layer_norm";
/// The op that computes independent calls of one pointwise op in one call.
inline constexpr std::string_view grouped_pointwise = "weft.grouped_pointwise";
/// The matrix product that can read either operand with its last two dimensions swapped.
inline constexpr std::string_view transposed_matmul = "weft.transposed_matmul";
/// The op that computes the gated MLPs which each token has chosen, and adds their weighted results.
inline constexpr std::string_view expert_layer = "weft.expert_layer";

/// The metadata key that lets the CPU executor pack a weight once, when the executor prepares a plan.
inline constexpr std::string_view prepack_mark = "prepack";

/// Returns the activation that a call of `op` computes, in place or not, or null if the call is not one of
/// `activations`. `approximate` is the call's argument of that name, which matters only for `aten.gelu`.
const ActivationDef* activation_of(const OpDef& op, const Arg& approximate);

/// Returns the activation that `node` computes. Returns null if `node` is null, writes in place, or is not one of
/// `activations`.
const ActivationDef* activation_of(Node node);

}  // namespace weft::inline v1::fused

#ifndef WEFT_COMPILED
#include "weft/detail/ops/fused_impl.hpp"
#endif
