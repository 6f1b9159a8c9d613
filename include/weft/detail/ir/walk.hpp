#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The limit of every file format, so that what one of them holds can be saved in any.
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

/// The node with that id, if the graph has one in place.
inline Node placed_in(const Graph& graph, NodeId id) {
  return id.index < graph.checkpoint().nodes && graph[id].is_placed() ? graph[id] : Node();
}

/// Visits every node in order, and after a region's node those of its subgraphs.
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
