// The pass that marks constant weights for the CPU executor to pack.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Marks the constant weights of matrix products and convolutions, so that the CPU executor packs them once, when it
/// prepares a plan.
///
/// The pass changes no node. It only sets `fused::prepack_mark` in the weight's metadata, since the packed layout is
/// private to the kernels. It marks only f32, bf16 and f16 weights on the CPU, and does nothing in a subgraph.
///
/// With the option `require_fused_ops` (default false), the pass does nothing unless the target has weft's fused ops.
/// The standard pipeline sets this option.
Pass prepack_weights();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/prepack_weights_impl.hpp"
#endif
