// Horizontal fusion: plan all groups at once, order the graph once, then commit each group as a rewrite.
#pragma once

#include "weft/analysis/dependencies.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/planner.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

/// A group that is declined leaves no trace, not even in the order of nodes.
Status apply_fusion(Rewriter& rewriter, const Fusion& fusion, GroupLimits limits = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/groups_impl.hpp"
#endif
