// The pass that turns layers which a model spells out into the single ATen op that computes them.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces the steps of an RMS norm, and the repeated heads of grouped-query attention, with one call.
///
///     w * (x * rsqrt(mean(x², -1) + eps))    =  rms_norm(x, w, eps)
///     attention(q, repeat(k), repeat(v))     =  attention(q, k, v, enable_gqa=true)
///
/// A norm must read a contiguous tensor in f32 or f64, and nothing else may read its steps. The pass declines if the
/// norm decides something discrete. Attention must be on the CPU, and the elements of each head's rows must be
/// adjacent, since ATen would otherwise choose a slower kernel.
///
/// The pass does nothing for a target that has weft's fused ops or that fuses pointwise ops, and has no options.
Pass recompose_layers();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/algebra/recompose_layers_impl.hpp"
#endif
