#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// An error if an `as_strided` surely reaches past a storage whose size is known: a weight's, or a new tensor's.
Status check_views_lie_within(const Graph& graph);

}  // namespace weft::inline v1::detail
