// The pass that cancels the ops that cut a tensor into pieces against the ops that join pieces.
//
// The code is in detail/passes/split_cat/, and begins in split_cat_impl.hpp.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Cancels splits against cats and stacks, and simplifies both.
///
/// A piece is a result of `split`, `chunk`, `unbind`, `select`, `slice` or `narrow`. The rules are as follows, and most
/// of them also hold for `stack` and `unbind`:
///
///     cat([a, x[i:j], x[j:k], b])  =  cat([a, x[i:k], b])
///     split(cat([a, b]))           =  [a, b]                   if the split cuts where the parts were joined
///     cat([a, cat([b, c])])        =  cat([a, b, c])           along one dimension; likewise for nested splits
///     cat([x])                     =  x                        likewise for a split with one piece
///     f(split(x)[i])               =  split(f(x))[i]           if one pointwise f is applied to every piece
///     reshape(split(x)[i])         =  unbind(reshape(x))[i]    if every piece is reshaped alike, without a copy
///     cat(grouped_op(...), dim)    =  grouped_op(..., cat_dim=dim)
///
/// The pass declines to replace a piece of a join with the original part if only the piece requires grad. In training,
/// it declines to move a pointwise op whose derivative may be infinite, since a piece that gets no gradient could then
/// get NaN. The pass has no options.
Pass split_cat();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/split_cat/split_cat_impl.hpp"
#endif
