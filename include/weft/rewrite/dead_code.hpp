// Finds and erases nodes that nothing needs. A look at a value's metadata does not keep it alive.
#pragma once

#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1 {

/// Erases the nodes that have no effects and whose results nothing needs, and returns them.
std::vector<Node> remove_dead_code(Graph& graph);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/dead_code_impl.hpp"
#endif
