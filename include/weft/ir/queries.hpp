// Small questions about nodes and values that many passes ask.
#pragma once

#include <cstdint>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::pass_helpers {

/// The one node that reads the value's elements, and does so once; else null.
Node sole_user(Value value);

/// Among its producer's results.
std::size_t result_index(Value value);

std::int64_t dim_of(Node node);

bool is_join(Node node);

bool is_reshape(Node node);

/// How far a walk follows a chain of views. A limit keeps many users of one long chain from taking quadratic time.
inline constexpr std::size_t max_view_steps = 32;

/// The value of which `value` is only a reshape, or itself.
Value before_reshapes(Value value);

/// Whether the node overwrites its first operand with its second, as `copy_` does.
bool is_copy_in_place(Node node);

/// Whether the graph was read from a functional archive, in which no op writes its operands.
bool is_from_functional_archive(const Graph& graph);

/// Whether the node converts its operand to another dtype or device.
bool is_cast(Node node);

/// Whether the node is a view that swaps the last two dimensions of its operand, and no others.
bool swaps_last_axes(Node node);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/ir/queries_impl.hpp"
#endif
