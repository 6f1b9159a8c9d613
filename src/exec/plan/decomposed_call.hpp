// An op that has no kernel runs as its decomposition. The decomposition is built for one call with constant sizes, as a
// small graph of its own, so the graph that the executor was given stays as it is.
#pragma once

#include "exec/plan/backend.hpp"

namespace weft::inline v1::detail {

struct DecomposedCall {
  /// Has one input for each of `operands`, and then any constants of the decomposition. Its outputs are the call's
  /// results, and an output is none if the decomposition leaves the result out.
  Graph graph;
  /// The distinct values among the call's arguments.
  Values operands;
};

/// Whether the node needs a kernel that the device does not have.
bool lacks_kernel(Node node, HasKernel has_kernel);

/// Decomposes `node` until no node lacks a kernel. `args` and `type_of` take the place of the node's arguments and of
/// their types, which must be tensors of constant sizes.
Result<DecomposedCall> decompose_call(Node node, std::vector<Arg> args, TypeOf type_of, HasKernel has_kernel);

/// Whether the node lacks no kernel, or has a decomposition that lacks none at the typical sizes.
bool is_runnable(Node node, HasKernel has_kernel);

}  // namespace weft::inline v1::detail
