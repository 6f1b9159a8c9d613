// Small queries about nodes and values that many passes need.
#pragma once

#include <cstdint>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns the node that uses the value's elements, if the elements have exactly one use. Returns null otherwise, and
/// also if that one use is a graph output. Uses that read only metadata are ignored.
Node sole_user(Value value);

/// Returns the index of `value` among the results of its producer. `value` must have a producer.
std::size_t result_index(Value value);

/// Returns the node's `dim` argument, or 0 if the node has no `dim` that is a literal integer.
inline std::int64_t dim_of(Node node) { return node.arg("dim").value_or<std::int64_t>(0); }

/// Whether the node has the role `OpRole::cat` or `OpRole::stack`.
inline bool is_join(Node node) { return node.has_role(OpRole::cat) || node.has_role(OpRole::stack); }

/// Returns whether all parts of `join` have the result's dtype and the expected rank. That excludes joins that promote
/// a part, and cats with an empty vector among parts of a higher rank, which ATen allows.
bool is_plain_join(Node join);

/// Whether the node is of the view family and keeps its operand's elements in the same row-major order. That is so if
/// the op has `OpDef::reshapes`, or if the node is an `expand` that changes no size.
bool is_reshape(Node node);

/// The most steps for which a walk follows a chain of views. Without a limit, walking from each of the many users of a
/// long chain would take quadratic time.
inline constexpr std::size_t max_view_steps = 32;

/// Walks back from `value` for as long as `passes` is true of the current value, and returns the value that the walk
/// reaches. Each of at most `max_view_steps` steps leads to the value's base, or else to its producer's first operand.
template <class Predicate>
Value walk_back(Value value, const Predicate& passes) {
  for (std::size_t i = 0; i < max_view_steps && passes(value); ++i)
    value = value.base() ? value.base() : value.producer().operand(0);
  return value;
}

/// Walks back from `value` through at most `max_view_steps` reshapes, and returns the value that the walk reaches.
/// Returns `value` itself if its producer is not a reshape.
Value before_reshapes(Value value);

/// Whether the node overwrites its first operand with its second, as `copy_` does.
inline bool is_copy_in_place(Node node) { return node.has_role(OpRole::copy) && node.effects().writes; }

/// Whether the graph was read from a functional archive, in which no op writes its operands.
bool is_from_functional_archive(const Graph& graph);

/// Whether the node has the role `OpRole::cast` or `OpRole::cast_like`, and so converts its operand to a given dtype or
/// device. The operand may already have that dtype and device.
inline bool is_cast(Node node) { return node.has_role(OpRole::cast) || node.has_role(OpRole::cast_like); }

/// Whether the node is a view that swaps the last two dimensions of its operand, and no others.
bool swaps_last_axes(Node node);

/// Returns the matrix that `batch` repeats along its first dimension, or null if `batch` is not an expanded matrix.
/// Core ATen multiplies a batch by a matrix by expanding the matrix and calling `bmm`.
Value expanded_matrix(Value batch);

/// Whether a fusion made the node to do the work of several members.
bool is_batched(Node node);

/// Returns whether `node` is a convolution, transposed or not.
bool is_convolution(Node node);

/// Returns the axis of a convolution's weight that indexes the output channels: 1 if the convolution is transposed, and
/// otherwise 0.
std::int64_t output_channel_axis(Node convolution);

/// Returns whether `node` is a batch norm that uses running statistics, and whose results after the first are unused.
bool is_eval_batch_norm(Node node);

/// Whether the node is part of a pattern that a back end turns into one integer kernel:
///
///     quantize(epilogue(layer(dequantize(x), dequantize(w))))
///
/// That is so if the node quantises or dequantises, if it reads a dequantised value, or if it belongs to the epilogue.
/// The epilogue is a short chain of pointwise ops, such as an `add` and an activation, in which each result has one
/// user. Views and casts may lie between any two parts. A pass must not merge such a node with another node.
bool is_quantized(Node node);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/ir/queries_impl.hpp"
#endif
