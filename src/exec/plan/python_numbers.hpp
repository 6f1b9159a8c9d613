// Python's arithmetic on floats that come from sizes, as in `x.shape[0] ** -0.5`. The graph only carries it, and a plan
// computes it, once the sizes are known.
#pragma once

#include <span>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

bool is_python_arithmetic(Node node);

/// `args` are the node's, as literals. The result has the kind of the node's.
Result<Arg> evaluate_python_arithmetic(Node node, std::span<const Arg> args);

}  // namespace weft::inline v1::detail
