// Draws a graph for Graphviz. Weights are listed in the boxes that read them, so that edges show only the flow of data.
#pragma once

#include <string>

#include "weft/ir/print.hpp"

namespace weft::inline v1 {

struct DotOptions {
  /// Three or more siblings, which apply one op to like operands, are one box.
  bool collapses_siblings = true;
};

/// A box for each node, with its result's shape and its weights. Fused nodes are filled. Subgraphs are not opened.
std::string to_dot(const Graph& graph, DotOptions options = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/dot_impl.hpp"
#endif
