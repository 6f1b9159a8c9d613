// How a node shows that it stands for several calls.
#pragma once

#include "weft/ir/handles.hpp"

namespace weft::inline v1::detail {

/// A fusion leaves this in the metadata of the nodes that do its members' work, with their number.
inline constexpr std::string_view fused_mark = "weft.fused";

/// The members of one of weft's fused ops; 0 for any other op.
inline std::size_t listed_members(Node node) {
  return node.op().is_fused() ? node.arg("inputs").items().size() + node.arg("arguments").items().size() : 0;
}

}  // namespace weft::inline v1::detail
