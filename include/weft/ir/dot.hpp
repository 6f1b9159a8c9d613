// Draws a graph for Graphviz. Weights are listed in the boxes that read them, so that edges show only the flow of data.
#pragma once

#include <string>

#include "weft/ir/print.hpp"

namespace weft::inline v1 {

/// The options of `to_dot`.
struct DotOptions {
  /// Whether three or more siblings are drawn as one box. Siblings are nodes that apply one op to similar operands.
  bool collapses_siblings = true;
};

/// Returns a drawing of the graph in the DOT language. Each node is a box that shows the shape of the node's result and
/// the weights that the node reads. The boxes of fused ops are filled. The contents of subgraphs are not drawn.
std::string to_dot(const Graph& graph, DotOptions options = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/dot_impl.hpp"
#endif
