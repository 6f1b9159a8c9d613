// The pass that computes nodes on constants ahead of time.
//
// The code is in detail/passes/freezing/, and begins in constant_fold_impl.hpp.
#pragma once

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces each node whose operands are all constant with constants that hold its results.
///
///     f(c_1, ..., c_n)  =  c,  where c is computed once, by the pipeline's Evaluator
///
/// A view becomes a constant with another layout on the same bytes, so folding a view copies nothing and needs no
/// `Evaluator`. Equal nodes are computed once. Nodes with effects or with symbolic result sizes are left alone. The
/// pass declines a node if:
///
/// - an operand has no data, or there is no evaluator that can compute the node;
/// - a result is named from outside the graph;
/// - the node widens an 8-bit integer matrix to floats, since back ends look for that step;
/// - `Rewrite::may_fold` forbids the fold, because ATen might round differently and a discrete result depends on it;
/// - the results are larger than `max_growth` and `small_bytes` allow, unless only other folded nodes read them;
/// - the fold would enlarge the weights by more than `Options::max_weight_growth` allows.
///
/// The options are:
///
/// - `max_growth` (default 4): a stored result may take this many times the bytes of its operands.
/// - `small_bytes` (default 65536): a result of at most this many bytes may be stored, however small its operands are.
/// - `only_weights` (default false): fold only values that are computed from weights or other stored constants, and
///   only where that adds no bytes. Views of the folded values stay in the graph, and declined nodes are not reported.
///   The frozen standard pipeline sets this option for the first of its two runs of the pass.
///
/// If `Options::max_weight_growth` is unset, raising `max_growth` or `small_bytes` also raises the limit on all
/// weights.
Pass constant_fold();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/constant_fold_impl.hpp"
#endif
