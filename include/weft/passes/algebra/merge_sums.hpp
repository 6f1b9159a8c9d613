// The pass that computes several terms of a sum in one op.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Merges terms of a floating sum, which is a tree of `add` nodes whose inner results have one user, or a `sum` along a
/// `stack`. These rewrites are tried in order, and the terms that take no part are added afterwards:
///
///     x · Wᵀ + Σ s_i (x · A_iᵀ) · B_iᵀ  =  x · (W + cat(s B, 1) · cat(A))ᵀ         for constant W, A and B
///     Σ s_i (x · w_iᵀ + b_i)            =  x · (Σ s w)ᵀ + Σ s b                    for constant w
///     Σ s_i (x_i · w_iᵀ + b_i)          =  cat(x, -1) · cat(s w, 1)ᵀ + Σ s b
///     Σ unbind(x, d)[i]                 =  sum(x, d)                               for any consecutive pieces
///     Σ x_i                             =  sum(stack(x), 0)                        for four or more of one shape
///
/// Each s is a literal. A product takes part only if the sum is its only user, its `alpha` and `beta` are 1, its bias
/// is absent or a vector of the product's width, and no operand is dequantised. Under the cost model, a product is also
/// left out if copying its operands would cost more than it saves.
///
/// The pass declines if `Rewrite::may_reassociate` forbids a change of rounding, and does not add up weights if the
/// model would grow because something else reads them. It has no options.
Pass merge_sums();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/algebra/merge_sums_impl.hpp"
#endif
