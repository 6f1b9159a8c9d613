// Python's arithmetic on floats that come from sizes, as in `x.shape[0] ** -0.5`. The graph holds these calls as
// unknown ops, and a plan evaluates them once the sizes are known.
#pragma once

#include <span>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

bool is_python_arithmetic(Node node);

/// `args` are the node's arguments, as literals. Returns a float if the node's result is a float, and otherwise an
/// integer.
Result<Arg> evaluate_python_arithmetic(Node node, std::span<const Arg> args);

}  // namespace weft::inline v1::detail
