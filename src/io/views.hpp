// A check of a loaded graph's views against the sizes of their storages.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// Fails if an `as_strided` certainly reaches past the end of its storage. Only storages of known size are checked:
/// those of weights and of newly allocated tensors.
Status check_views_lie_within(const Graph& graph);

}  // namespace weft::inline v1::detail
