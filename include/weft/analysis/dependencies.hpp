// Finds which nodes must run before which. Every order that respects these dependencies computes the same results.
#pragma once

#include <vector>

#include "weft/analysis/storage.hpp"
#include "weft/support/dag.hpp"

namespace weft::inline v1 {

/// Returns the dependency graph of `nodes`, which must be all the nodes of a graph, in graph order.
///
/// Vertex i stands for `nodes[i]`. An edge leads
/// - from the producer of a value to each user of the value,
/// - from a write to the next write of the same storage, and to each read of that storage between the two writes,
/// - from a read to the next write of the same storage,
/// - from each node with `Effects::ordered` to the next such node,
/// - from every node before a barrier to the barrier, and from the barrier to every node after it (see `is_barrier`).
///
/// An edge that follows from the others may be left out. The number of edges is linear in the number of nodes and
/// operands.
Dag dependencies(const std::vector<Node>& nodes, const StorageAnalysis& storage);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/dependencies_impl.hpp"
#endif
