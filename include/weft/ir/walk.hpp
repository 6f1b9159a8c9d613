#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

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
