// The pass that fuses independent layer norms.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"

namespace weft::inline v1::passes {

/// Fuses independent layer norms into one.
///
///     layer_norm(x_i, w_i, b_i)  =  (layer_norm(stack(x)) * stack(w) + stack(b))[i]
///
/// A target that has `weft.grouped_layer_norm` gets that op instead, which needs no stacks and also applies the
/// activation that follows each member.
///
/// The members of a group have the same input shape, normalised shape and `eps`. Either all of them have a weight, of
/// one dtype, or none does, and likewise for the bias. A layer norm whose mean or `rstd` result is used is left alone.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_layernorm();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_layernorm_impl.hpp"
#endif
