// The two ways in which a node shows that it does the work of several original calls, its members.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The metadata key that a fusion sets on the nodes that do its members' work. The value is the number of members.
inline constexpr std::string_view fused_mark = "weft.fused";

/// Returns the number of members in the argument lists of one of weft's grouped ops, or 0 for any other op.
inline std::size_t grouped_member_count(Node node) {
  return node.op().is_fused() ? node.arg("inputs").items().size() + node.arg("arguments").items().size() : 0;
}

}  // namespace weft::inline v1::detail
