// A write through one view can make a whole storage require grad. Autograd brings the other views up to date only when
// an op reads them. Until then it takes them for leaves, and refuses to write them. Every weight that PyTorch loads
// from an archive is a view, and any input may be.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::pt2 {

/// Puts an unused `alias` of each such view before its write or write-back. Returns whether there was any.
Result<bool> refresh_stale_views(Graph& graph);

}  // namespace weft::inline v1::detail::pt2
