// A write through one view can make a whole storage require grad. Autograd updates each other view of the storage only
// when an op reads that view. Until then the view is stale: autograd treats it as a leaf, and refuses to write it.
// Every weight that PyTorch loads from an archive is a view, and any input may be a view too.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::pt2 {

/// Inserts an unused `alias` of each stale view before the write or write-back to that view. Returns whether the graph
/// changed.
Result<bool> refresh_stale_views(Graph& graph);

}  // namespace weft::inline v1::detail::pt2
