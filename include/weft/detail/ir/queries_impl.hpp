#pragma once

#include "weft/detail/ir/fused.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE Node sole_user(Value value) {
  if (value.data_use_count() != 1) return {};
  Node user;
  value.for_each_use([&](const Use& use) { user = use.access == Access::metadata ? user : use.user; });
  return user;
}

WEFT_INLINE std::size_t result_index(Value value) { return value.id().index - value.producer().result().id().index; }

WEFT_INLINE bool is_reshape(Node node) {
  if (node.op().family != OpFamily::view) return false;
  return node.op().reshapes || (node.has_role(OpRole::expand) && node.result().sizes() == node.operand(0).sizes());
}

WEFT_INLINE Value before_reshapes(Value value) {
  for (std::size_t i = 0; i < max_view_steps && is_reshape(value.producer()); ++i) value = value.producer().operand(0);
  return value;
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

}  // namespace weft::inline v1::pass_helpers
