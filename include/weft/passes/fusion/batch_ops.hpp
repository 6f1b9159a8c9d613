// The passes that batch what the passes for single ops leave.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Fuses independent calls of any op that has a batch rule, unless another of the `batch_` passes selects that op.
///
///     f(x_i, y_i)  =  f(stack(x), stack(y))[i]
///
/// This covers reductions, softmax, norms, batched products, `einsum`, attention, convolutions, pooling, lookups, joins
/// and casts, as well as a host's ops that have an `OpDef::batch`. The members of a group have operands of the same
/// shapes and dtypes, and equal arguments otherwise. Only the tables of lookups may differ in length.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_ops();

/// Fuses independent products with constant weights whose widths are near, but not equal, by padding the weights.
///
///     x_i · w_iᵀ + b_i  =  baddbmm(stack(pad(b)), stack(x), stack(pad(w))ᵀ)[i][..., :width_i]
///
/// The members of a group have inputs of one shape, and widths that round to the same power of two. The pass does
/// nothing for a target that has `weft.grouped_linear`, which needs no padding.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_linear_padded();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_ops_impl.hpp"
#endif
