// The pass that finds the layer of a mixture of experts among the steps in which a model spells the layer out.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces the steps of a layer of gated MLPs, of which each token chooses some, with one `weft.expert_layer`.
///
///     Σ weights[t, j] * down[e] (activation(gate[e] x[t]) * up[e] x[t])  =  expert_layer(x, ids, weights, ...)[t],
///     where e = ids[t, j]
///
/// The products may be `_grouped_mm`s of rows that are sorted by expert, or `bmm`s with gathered matrices. Rows that a
/// mask sets to zero add nothing, and an id that failed or wrapped around as an index still does.
///
/// The pass declines in training, and if the layer has a bias, a gate that is not an activation of the first half of
/// the first product, matrices that are not contiguous with a row for each output, or a step that something else reads.
/// It declines sorted rows if an id may be negative, since such an id would shift the rows of the other experts. The
/// layer must be in f32, bf16 or f16, and only the number of tokens may be symbolic.
///
/// With the option `only_if_profitable` (default false), the pass does nothing unless the target is the standard target
/// `cuda`, whose executor has a kernel for the whole layer.
Pass fuse_experts();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/experts/fuse_experts_impl.hpp"
#endif
