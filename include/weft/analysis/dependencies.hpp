// What must run before what. Any order that respects these edges computes the same.
#pragma once

#include <vector>

#include "weft/analysis/storage.hpp"
#include "weft/support/dag.hpp"

namespace weft::inline v1 {

/// Vertex i is `nodes[i]`, which are all of a graph's nodes, in order. An edge leads
/// - from a producer to each user,
/// - from a write to the reads and the write that follow it on that storage, and from those reads to that write,
/// - from each ordered node to the next,
/// - from all that precedes a change of global state to it, and from it to all that follows.
/// Their number is linear in that of the operands.
Dag dependencies(const std::vector<Node>& nodes, const StorageAnalysis& storage);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/dependencies_impl.hpp"
#endif
