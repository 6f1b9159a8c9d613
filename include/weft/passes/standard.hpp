// Registers the passes that weft ships, and builds the standard pipelines from them.
//
// This header includes the declarations of all those passes. Each declaration lists the pass's own reasons to decline.
// In addition, any rewrite is declined if it would break the `Contract` or needs a node that the target cannot run
// and that weft can neither fold nor decompose.
#pragma once

#include "weft/pass/pipeline.hpp"
#include "weft/passes/algebra/flatten_matmul.hpp"
#include "weft/passes/algebra/fuse_experts.hpp"
#include "weft/passes/algebra/merge_sums.hpp"
#include "weft/passes/algebra/recompose_layers.hpp"
#include "weft/passes/algebra/remove_duplicates.hpp"
#include "weft/passes/cleanup.hpp"
#include "weft/passes/conv_bn.hpp"
#include "weft/passes/freezing/concat_linear.hpp"
#include "weft/passes/freezing/constant_fold.hpp"
#include "weft/passes/freezing/prepack_weights.hpp"
#include "weft/passes/freezing/transpose_weights.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"
#include "weft/passes/fusion/batch_layernorm.hpp"
#include "weft/passes/fusion/batch_linear.hpp"
#include "weft/passes/fusion/batch_linear_lhs.hpp"
#include "weft/passes/fusion/batch_ops.hpp"
#include "weft/passes/fusion/batch_pointwise.hpp"
#include "weft/passes/fusion/group_linear.hpp"
#include "weft/passes/legalize.hpp"
#include "weft/passes/pre_grad/across_views.hpp"
#include "weft/passes/pre_grad/fuse_split_linear_add.hpp"
#include "weft/passes/pre_grad/identities.hpp"
#include "weft/passes/pre_grad/permute_fusion.hpp"
#include "weft/passes/pre_grad/remove_reshape.hpp"
#include "weft/passes/pre_grad/split_cat.hpp"
#include "weft/passes/reinplace/reinplace.hpp"

namespace weft::inline v1 {

/// Adds all of weft's passes to the context's `PassRegistry`. Fails if a pass with one of their names is already
/// registered, unless weft's pass is newer than release 0.1 and so is only a fallback.
Status register_standard_passes(Context& context);

/// Returns the standard pipeline for `mode`, in which the cost model decides each fusion. Run it under a `Contract`
/// with the same mode.
///
/// The pipeline gives some options other defaults than the registered passes have, as docs/passes.md lists. A value in
/// `Options::pass_options` overrides either default, in every run of that pass.
Pipeline standard_pipeline(Mode mode);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/standard_impl.hpp"
#endif
