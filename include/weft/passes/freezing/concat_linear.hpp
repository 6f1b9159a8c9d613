// The pass that fuses matrix products with one input and constant weights.
#pragma once

#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1::passes {

/// Fuses matrix products that share their input and have constant weights and biases into one wide product.
///
///     x · w_iᵀ + b_i  =  split(linear(x, cat(w), cat(b)))[i]
///
/// This is the rewrite of `batch_linear_lhs`, except that the pass itself computes `cat(w)` and `cat(b)` and stores
/// them as constants. The joins then cost nothing at run time, so a group of two products already pays. Without an
/// `Evaluator`, the joins stay in the graph.
///
/// The pass declines a group if the joined constants would enlarge the weights by more than
/// `Options::max_weight_growth` allows, or if a weight comes from a node that must not be folded, such as the widening
/// of a quantised matrix.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists. Here `min_fuse_set_size` defaults to 2.
Pass concat_linear();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/concat_linear_impl.hpp"
#endif
