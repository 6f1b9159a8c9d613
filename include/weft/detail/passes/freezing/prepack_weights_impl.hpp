#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/freezing/prepack_weights.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// If `node` is a matrix product or a convolution, appends to `weights` the graph inputs that the node uses as weights,
/// directly or through views.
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

}  // namespace detail

WEFT_INLINE Pass prepack_weights() {
  const auto run = [](PassContext& pass) -> Status {
    const Graph& graph = pass.rewriter.graph();
    const bool lacks_required_ops =
        pass.option<bool>("require_fused_ops") && !pass.rewriter.can_emit(fused::grouped_linear);
    if (pass.rewriter.is_subgraph() || lacks_required_ops) return {};
    Values weights;
    for (Node node = graph.first_node(); node; node = node.next()) detail::add_weights_of(node, weights);
    std::erase_if(weights, [&](Value weight) {
      return !is_floating(weight.dtype()) || weight.dtype() == DType::f64 || weight.meta().device != Device{} ||
             !pass.rewriter.constness().is_constant(weight);
    });
    pass.rewriter.mark(weights, fused::prepack_mark);
    return {};
  };
  return {.name = "prepack_weights",
          .stage = Stage::freezing,
          .description = "marks constant weights, for the CPU executor to pack once",
          .run = run,
          .options = {{"require_fused_ops", false, "the pass runs only if the target has weft's fused ops"}}};
}

}  // namespace weft::inline v1::passes
