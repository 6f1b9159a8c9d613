// The pass that turns a sum of matrix products on the pieces of one tensor into a single product.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces a sum of matrix products, whose inputs are neighbouring pieces of the last dimension of one tensor, with
/// one `linear`.
///
///     Σ (split(x)[i] · w_iᵀ + b_i)  =  linear(x, cat(w, 1), Σ b_i)
///
/// The sum is a tree of `add` nodes, or a `sum` along a `stack`. Any other terms are added to the new product. A
/// product takes part only if the sum is its only user, its `alpha` and `beta` are 1, its bias is absent or a vector of
/// the product's width, and its piece has a constant start and length.
///
/// The pass declines if `Rewrite::may_reassociate` forbids a change of rounding. It has no options.
Pass fuse_split_linear_add();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/fuse_split_linear_add_impl.hpp"
#endif
