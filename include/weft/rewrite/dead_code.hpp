// Dead code elimination.
#pragma once

#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1 {

/// Erases the nodes that have no effects and whose results are not needed, and returns the erased nodes.
///
/// A metadata assertion does not keep a value alive, and is erased with the value. Nor does a size query, if it can ask
/// an operand of the dead node for the same size.
std::vector<Node> remove_dead_code(Graph& graph);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/dead_code_impl.hpp"
#endif
