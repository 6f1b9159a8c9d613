// The verifier checks that a graph is well formed. It says nothing of whether a rewrite kept its meaning.
#pragma once

#include <string>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// "%name", for messages.
std::string describe(Value value);

std::string to_string(const Source& source);

/// "%name = aten.op (model.py:12, layers.0)", for messages.
std::string describe(Node node);

/// Checks that no edit was refused, that every value is defined before it is used, that use counts are right, and that
/// every type follows from inference.
Status verify(const Graph& graph);

namespace pass_helpers {

std::string describe_with_producer(Value value);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/verify_impl.hpp"
#endif
