// The decisions that `FusionPlanner` hands to a fusion pass.
#pragma once

#include "weft/ir/arg.hpp"

namespace weft::inline v1::detail {

/// What the cost model has decided for one fusion pass on one graph.
struct FusionPlan {
  /// The groups to fuse, each with its members in the order in which they are to be stacked.
  std::vector<std::vector<NodeId>> groups;
  /// The groups not to fuse, each with the reason.
  std::vector<std::pair<std::vector<NodeId>, std::string>> declined;
  /// True while the pass fuses `groups`. The groups have already been priced as chains, so the cost of each single
  /// rewrite is not checked during that time.
  bool is_being_applied = false;
};

}  // namespace weft::inline v1::detail
