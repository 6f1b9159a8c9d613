#pragma once

#include "weft/detail/rewrite/unused_nodes.hpp"
#include "weft/rewrite/dead_code.hpp"

namespace weft::inline v1 {

WEFT_INLINE std::vector<Node> remove_dead_code(Graph& graph) {
  std::vector<Node> nodes = graph.nodes(), erased;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (detail::erase_if_unused(graph, *node)) erased.push_back(*node);
  }
  return erased;
}

}  // namespace weft::inline v1
