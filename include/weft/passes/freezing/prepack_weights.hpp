// Marks the constant weights of products and convolutions, so that the CPU executor packs them when it prepares a plan.
// The mark is all that is stored, since the packed layout belongs to the kernels.
#pragma once

#include "weft/detail/ops/gemm.hpp"
#include "weft/detail/ops/grouped.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {
namespace detail {

/// The inputs of which the node's weights are views.
inline void add_weights_of(Node node, Values& weights) {
  if (node.op().family != OpFamily::gemm && node.op().family != OpFamily::window) return;
  for (const std::string_view name : {"weight", "weights", "mat2", "batch2", "other"}) {
    node.arg(name).for_each_leaf([&](const Arg& leaf) {
      Value value = leaf.value_or(Value());
      for (std::size_t i = 0; i < max_view_steps && value && value.aliasing() == Aliasing::view; ++i)
        value = value.base();
      if (value.input()) weights.push_back(value);
    });
  }
}

inline Pass prepack_pass(bool only_for_executor) {
  const auto run = [=](PassContext& pass) -> Status {
    const Graph& graph = pass.rewriter.graph();
    if (pass.rewriter.is_subgraph() || (only_for_executor && !pass.rewriter.can_emit(grouped_linear))) return {};
    Values weights;
    for (Node node = graph.first_node(); node; node = node.next()) add_weights_of(node, weights);
    std::erase_if(weights, [&](Value weight) {
      return weight.dtype() != DType::f32 || weight.meta().device != Device{} ||
             !pass.rewriter.constness().is_constant(weight);
    });
    pass.rewriter.mark(weights, prepack_mark);
    return {};
  };
  return {.name = "prepack_weights",
          .stage = Stage::freezing,
          .description = "marks constant weights, for the CPU executor to pack once",
          .run = run};
}

}  // namespace detail

namespace passes {

inline Pass prepack_weights() { return detail::prepack_pass(false); }

}  // namespace passes
}  // namespace weft::inline v1
