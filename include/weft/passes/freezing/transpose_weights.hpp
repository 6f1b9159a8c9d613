// The pass that stores folded weights in the order in which a CPU multiplies few rows fastest.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Stores the constant [n, k] weight of a `linear` column by column, with the same sizes and elements.
///
///     linear(x, w)  =  linear(x, contiguous(wᵀ)ᵀ)
///
/// For few rows, ATen's product on a CPU is then faster. The pass takes only contiguous f32 constants of 64 KiB or
/// more, such as those that other passes have folded. A model's own parameters stay, since freezing would otherwise
/// have to copy them all. So does the weight of a layer that always gets 128 rows or more. The pass declines if
/// something else reads the weight's memory.
///
/// The pass needs an `Evaluator`, and a graph that was read from a PyTorch archive. It does nothing for a target that
/// has weft's fused ops or that fuses pointwise ops, and has no options.
Pass transpose_weights();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/transpose_weights_impl.hpp"
#endif
