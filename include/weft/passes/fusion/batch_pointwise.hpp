// The passes that fuse independent calls of one pointwise op. They differ only in the ops that they accept.
//
//     f(x_i, y_i, c)  =  f(stack(x), stack(y), c)[i]
//
// An operand that all members share, such as `c`, is not stacked. A target that has `weft.grouped_pointwise` gets that
// op instead, which needs no stacks and also applies the activation that follows each member.
//
// The members of a group have operands of the same shapes and dtypes, and equal arguments otherwise. A tensor of rank 0
// whose dtype or device differs from another operand's is never stacked, since a stack would promote differently. The
// members must then share that tensor, and a call whose result also has rank 0 is left alone.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

///@{
/// Fuses independent calls of `tanh`, `sigmoid` or `relu`, as the name says, on operands of one shape.
///
///     f(x_i)  =  f(stack(x))[i]
///
/// The `batch_aten_` passes make the same rewrite as the others, but belong to the post-grad stage, and no standard
/// pipeline runs them. Each pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_tanh();
Pass batch_sigmoid();
Pass batch_relu();
Pass batch_aten_tanh();
Pass batch_aten_sigmoid();
Pass batch_aten_relu();
///@}

///@{
/// Fuses independent calls of `add`, `sub`, `mul` or `div`, as the name says, on two tensors of one shape.
///
///     f(x_i, y_i)  =  f(stack(x), stack(y))[i]
///
/// Calls stay apart if their `alpha` or `rounding_mode` differ. Calls that broadcast, or that have a number as an
/// operand, are left to `batch_pointwise`. Each pass has the options that all fusions share, which docs/fusion.md
/// lists.
Pass batch_aten_add();
Pass batch_aten_sub();
Pass batch_aten_mul();
Pass batch_aten_div();
///@}

/// Fuses independent pointwise calls that none of the other passes in this header accepts.
///
///     f(x_i, y_i, c)  =  f(stack(x), stack(y), c)[i]
///
/// An op with several results is left alone. The pass also skips an `eq` or a `where` that may be part of a scatter in
/// core ATen, so that `reinplace` can still recognise the scatter.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_pointwise();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_pointwise_impl.hpp"
#endif
