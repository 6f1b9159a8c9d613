// A write is private if it goes to a temporary that nothing else reads, so that `linear(x).relu_()` means the same as
// `linear(x).relu()`. A pass that cannot move or replace a write runs between `hide` and `restore`. The pass then sees
// the functional ops, and needs no rules of its own for in-place ops.
#pragma once

#include "weft/detail/analysis/module_state.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

class PrivateWrites {
 public:
  /// Turns each pointwise op that makes a private write into its functional twin. A node may end up in either
  /// form, so a legal node stays as it is unless its twin is legal too.
  void hide(Graph& graph, const RewritePolicy& policy) {
    if (!graph.has_writers()) return;
    // Most writes are not private, so the analysis waits until one is.
    std::optional<ModuleState> state;
    for (Node node = graph.first_node(); node; node = node.next()) {
      if (!node.effects().writes || node.op().family != OpFamily::pointwise || !is_private(node.operand(0))) continue;
      const OpDef* twin = graph.context().find_op(node.op().functional_twin);
      if (!twin || !gives_the_same_type(*twin, node)) continue;
      if (!state) state.emplace(graph);
      if (would_promote_once_moved(node, *state)) continue;
      const Hidden hidden{node, &node.op(), node.operand(0), policy.is_legal(node)};
      graph.swap_twin(node, *twin);
      if (hidden.was_legal && !policy.is_legal(node)) {
        graph.swap_twin(node, *hidden.op);
      } else {
        hidden_.push_back(hidden);
      }
    }
  }

  bool hides_any() const { return !hidden_.empty(); }

  /// Turns each hidden node that is still in the graph back into its in-place op, if the write would still be private.
  /// In training, a node whose first operand has been replaced stays functional, because autograd may have saved the
  /// new operand. So does a node whose new operands have made the in-place op illegal.
  void restore(Graph& graph, const RewritePolicy& policy, bool training) const {
    for (auto each = hidden_.rbegin(); each != hidden_.rend(); ++each) {
      const auto& [node, op, target, was_legal] = *each;
      const Value now = node.operand(0);
      if (!node.is_placed() || !is_private(now) || now.type() != node.result().type()) continue;
      if (training && now != target) continue;
      const OpDef& functional = node.op();
      graph.swap_twin(node, *op);
      if (was_legal && !policy.is_legal(node)) graph.swap_twin(node, functional);
    }
  }

 private:
  /// A node that `hide` made functional, with its in-place op and the operand that the op wrote.
  struct Hidden {
    Node node;
    const OpDef* op;
    Value target;
    bool was_legal;
  };

  static bool is_private(Value value) {
    return value.producer() && value.aliasing() == Aliasing::fresh && value.data_use_count() == 1;
  }

  /// Returns whether the functional twin could give a wider dtype than the in-place op, after `.to()` has converted the
  /// module to a narrower dtype. If the conversion narrows `y` but not `t`, then `y + t` is promoted and `y += t` is
  /// not.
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
