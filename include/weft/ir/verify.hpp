// The verifier, and the functions that name values and nodes in messages.
//
// The verifier checks that a graph is well formed. It does not check whether a rewrite kept the graph's meaning.
#pragma once

#include <string>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Returns the value's name for use in a message, as `%name`. A value without a name is shown by its id.
std::string describe(Value value);

/// Formats a source as `model.py:12, layers.0`, and leaves out the parts that are empty.
std::string to_string(const Source& source);

/// Describes a node for use in a message, by its first result, its op and its first source:
///
///     %name = aten.op (model.py:12, layers.0)
std::string describe(Node node);

/// Checks that a graph and its subgraphs are well formed, and returns the first error. In a well-formed graph:
///
/// - No edit has been refused (see `Graph::status`).
/// - Every value is defined before it is used, and has the right use count.
/// - The results of every known op agree with the op's inference.
/// - Every twin that an op names is registered.
/// - Every subgraph shares the graph's symbol table.
Status verify(const Graph& graph);

namespace pass_helpers {

/// Describes a value and the node that produces it, for use in a message. A graph input is described by name alone.
std::string describe_with_producer(Value value);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/verify_impl.hpp"
#endif
