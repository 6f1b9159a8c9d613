#pragma once

#include "weft/detail/ir/fused.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// The most nodes that lie between two parts of a quantisation pattern.
inline constexpr int max_pattern_steps = 6;

inline bool is_view_or_cast(Node node) { return node.op().family == OpFamily::view || pass_helpers::is_cast(node); }

inline bool may_be_in_epilogue(Node node) {
  return node.result_count() == 1 && (node.op().family == OpFamily::pointwise || is_view_or_cast(node));
}

/// Whether one of the node's first operands is a dequantised value, or a view or a cast of one. No layer of a pattern
/// has more operands than are tried, and trying all operands of a wide `cat` for each of its users would be quadratic.
inline bool reads_dequantized(Node node) {
  for (std::size_t i = 0; i < std::min<std::size_t>(node.operand_count(), 3); ++i) {
    Node source = node.access(i) == Access::metadata ? Node() : node.operand(i).producer();
    for (int step = 0; step < max_pattern_steps && is_view_or_cast(source); ++step)
      source = source.operand(0).producer();
    if (source.has_role(OpRole::dequantize)) return true;
  }
  return false;
}

/// Whether the node reads a dequantised value, or follows a node that does by at most `steps` nodes of an epilogue.
inline bool follows_dequantized(Node node, int steps) {
  if (reads_dequantized(node)) return true;
  for (std::size_t i = 0; steps > 0 && may_be_in_epilogue(node) && i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    if (operand.producer() && operand.data_use_count() == 1 && follows_dequantized(operand.producer(), steps - 1))
      return true;
  }
  return false;
}

/// Whether the node and the next few sole users could be an epilogue, and end in a node that quantises.
inline bool leads_to_quantize(Node node) {
  for (int step = 0; step < max_pattern_steps && may_be_in_epilogue(node); ++step)
    node = pass_helpers::sole_user(node.result());
  return node.has_role(OpRole::quantize);
}

}  // namespace weft::inline v1::detail

namespace weft::inline v1::pass_helpers {

WEFT_INLINE Node sole_user(Value value) {
  if (value.data_use_count() != 1) return {};
  Node user;
  value.for_each_use([&](const Use& use) { user = use.access == Access::metadata ? user : use.user; });
  return user;
}

WEFT_INLINE std::size_t result_index(Value value) { return value.id().index - value.producer().result().id().index; }

WEFT_INLINE bool is_plain_join(Node join) {
  const Value result = join.result();
  const std::int64_t rank = result.rank() - (join.has_role(OpRole::stack) ? 1 : 0);
  return std::ranges::all_of(join.operands(),
                             [&](Value part) { return part.dtype() == result.dtype() && part.rank() == rank; });
}

WEFT_INLINE bool is_reshape(Node node) {
  if (node.op().family != OpFamily::view) return false;
  return node.op().reshapes || (node.has_role(OpRole::expand) && node.result().sizes() == node.operand(0).sizes());
}

WEFT_INLINE Value before_reshapes(Value value) {
  return walk_back(value, [](Value each) { return is_reshape(each.producer()); });
}

WEFT_INLINE bool is_from_functional_archive(const Graph& graph) {
  return graph.metadata().contains(detail::functional_mark);
}

WEFT_INLINE bool swaps_last_axes(Node node) {
  const bool is_transpose = node.has_role(OpRole::transpose);
  const std::int64_t rank = is_transpose || node.has_role(OpRole::permute) ? node.result().rank() : 0;
  if (rank < 2) return false;
  if (is_transpose) {
    const auto a = node.arg("dim0").value_or(rank - 2), b = node.arg("dim1").value_or(rank - 1);
    return a != b && std::min(a, b) == rank - 2;
  }
  Dims order = all_dims(node.result().meta());
  std::swap(order[rank - 2], order[rank - 1]);
  return node.arg("dims").is_none() ? rank == 2 : node.arg("dims") == Arg(order);
}

WEFT_INLINE Value expanded_matrix(Value batch) {
  const Node node = before_reshapes(batch).producer();
  const Value matrix = node.has_role(OpRole::expand) ? node.operand(0) : Value();
  const bool repeats = matrix.rank() == 2 && matrix.size(0) == batch.size(1) && matrix.size(1) == batch.size(2) &&
                       node.result().size(-2) == batch.size(1) && node.result().size(-1) == batch.size(2);
  return repeats ? matrix : Value();
}

WEFT_INLINE bool is_batched(Node node) { return node.metadata().contains(detail::fused_mark); }

WEFT_INLINE bool is_convolution(Node node) {
  return node.has_role(OpRole::convolution) || node.has_role(OpRole::transposed_convolution);
}

WEFT_INLINE std::int64_t output_channel_axis(Node convolution) {
  return convolution.has_role(OpRole::transposed_convolution) || convolution.arg("transposed") == true ? 1 : 0;
}

WEFT_INLINE bool is_eval_batch_norm(Node node) {
  if (!node.has_role(OpRole::batch_norm) || node.result_count() == 0) return false;
  if (node.op().param_index("training") && node.arg("training") != false) return false;
  const Values results = node.results();
  return node.operand("running_mean") && node.operand("running_var") &&
         std::all_of(results.begin() + 1, results.end(), [](Value result) { return result.use_count() == 0; });
}

WEFT_INLINE bool is_quantized(Node node) {
  if (node.has_role(OpRole::quantize) || node.has_role(OpRole::dequantize)) return true;
  return detail::follows_dequantized(node, detail::leads_to_quantize(node) ? detail::max_pattern_steps : 0);
}

}  // namespace weft::inline v1::pass_helpers
