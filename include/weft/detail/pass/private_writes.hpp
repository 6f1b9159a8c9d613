// `linear(x).relu_()` writes a temporary that nothing else can see, so it means `linear(x).relu()`. Passes that cannot
// move or replace a write run between `hide` and `restore`, and so need no rule of their own for in-place ops.
#pragma once

#include "weft/detail/analysis/module_state.hpp"

namespace weft::inline v1::detail {

class PrivateWrites {
 public:
  /// Turns each pointwise op that makes a private write into its functional twin.
  void hide(Graph& graph) {
    if (!graph.has_writers()) return;
    const ModuleState state(graph);
    for (Node node = graph.first_node(); node; node = node.next()) {
      if (!node.effects().writes || node.op().family != OpFamily::pointwise || !is_private(node.operand(0))) continue;
      const OpDef* twin = graph.context().find_op(node.op().functional_twin);
      if (!twin || !gives_the_same_type(*twin, node) || would_promote_once_moved(node, state)) continue;
      hidden_.push_back({node, &node.op(), node.operand(0)});
      graph.swap_twin(node, *twin);
    }
  }

  bool hides_any() const { return !hidden_.empty(); }

  /// Those that are left write in place again, where that is still private. In training a new operand may be one that
  /// autograd has saved.
  void restore(Graph& graph, bool training) {
    for (auto each = hidden_.rbegin(); each != hidden_.rend(); ++each) {
      const auto& [node, op, target] = *each;
      const Value now = node.operand(0);
      if (!node.is_placed() || !is_private(now) || now.type() != node.result().type()) continue;
      if (!training || now == target) graph.swap_twin(node, *op);
    }
    hidden_.clear();
  }

 private:
  struct Hidden {
    Node node;
    const OpDef* op;
    Value target;
  };

  static bool is_private(Value value) {
    return value.producer() && value.aliasing() == Aliasing::fresh && value.data_use_count() == 1;
  }

  /// As `y + plain_tensor` does in a module that has been moved to a narrower dtype, and `y += plain_tensor` does not.
  static bool would_promote_once_moved(Node node, const ModuleState& state) {
    const auto differs = [&](Value other) {
      return other.rank() > 0 && is_floating(other.dtype()) &&
             state.conversion(other).dtype != state.conversion(node.operand(0)).dtype;
    };
    return state.can_change_dtype() && std::ranges::any_of(node.operands(), differs);
  }

  static bool gives_the_same_type(const OpDef& twin, Node node) {
    if (twin.params.size() != node.op().params.size() || node.result_count() != 1) return false;
    std::vector<Arg> args = node.args();
    const Result<Inferred> inferred = infer(twin, args);
    const TensorMeta* own = inferred && inferred->results.size() == 1 ? inferred->results[0].type.tensor() : nullptr;
    const TensorMeta& target = node.operand(0).meta();
    return own && own->dtype == target.dtype && own->sizes == target.sizes && own->device == target.device &&
           (own->layout == target.layout || same_strides(*own, target)) &&
           node.operand(0).type() == node.result().type();
  }

  std::vector<Hidden> hidden_;
};

}  // namespace weft::inline v1::detail
