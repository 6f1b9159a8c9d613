// Helpers that walk over a graph and its subgraphs, and the limit on how deeply subgraphs nest.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// Every file format has this same limit, so that a graph read from one format can be saved in any other.
inline constexpr int max_subgraph_depth = 100;
inline Error too_deeply_nested() { return invalid("subgraphs are nested more than {} deep", max_subgraph_depth); }

inline Status check_subgraph_depth(const Graph& graph, int depth = 0) {
  Status status = depth > max_subgraph_depth ? too_deeply_nested() : Status();
  for (Node node = graph.first_node(); status && node; node = node.next()) {
    if (node.op().is_known() && node.op().family != OpFamily::region) continue;
    Arg(node.args()).for_each_leaf([&](const Arg& leaf) {
      if (status && leaf.value_or(Subgraph())) status = check_subgraph_depth(**leaf.get<Subgraph>(), depth + 1);
    });
  }
  return status;
}

/// Returns the node with this id, or null if `graph` has no such node or the node is not placed.
inline Node placed_in(const Graph& graph, NodeId id) {
  return id.index < graph.checkpoint().nodes && graph[id].is_placed() ? graph[id] : Node();
}

/// Visits every node in order. The nodes of a region's subgraphs are visited right after the region's own node.
inline void for_each_nested_node(const Graph& graph, FunctionRef<void(Node)> visit) {
  for (Node node = graph.first_node(); node; node = node.next()) {
    visit(node);
    if (node.op().family != OpFamily::region) continue;
    for (const Arg& arg : node.args()) {
      if (arg.get<Subgraph>()) for_each_nested_node(**arg.get<Subgraph>(), visit);
    }
  }
}

}  // namespace weft::inline v1::detail
