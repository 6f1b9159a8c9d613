// Applies a horizontal fusion to a graph.
#pragma once

#include "weft/analysis/dependencies.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/planner.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

/// Finds the groups of `fusion` in the rewriter's graph, and fuses each group in a rewrite of its own.
///
/// All groups are planned at once, and the graph is then reordered once to make the members of each group adjacent. A
/// declined group leaves no trace: its nodes move back to their old positions, as far as the fused groups allow. The
/// rewriter's policy is told of declined groups, including those with fewer members than `limits.min_size`.
///
/// Fails if `limits.max_size` is 0. A declined group is not a failure.
Status apply_fusion(Rewriter& rewriter, const Fusion& fusion, GroupLimits limits = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/groups_impl.hpp"
#endif
