// Which values must keep every bit, because they decide something discrete: a comparison, an index or a rounded number.
//
// The search runs back from each discontinuous op. It stops at a product, a convolution or a sum of values that are not
// constant, since ATen itself does not fix the order in which those add. Otherwise nothing before a classifier's final
// `argmax` could be folded.
#pragma once

#include "weft/analysis/constness.hpp"
#include "weft/analysis/pieces.hpp"

namespace weft::inline v1::detail {

inline bool holds_floats(Value value) {
  if (!value.is_tensor()) return value.type().scalar()->kind == ScalarMeta::Kind::floating;
  return is_floating(value.dtype()) || value.dtype() >= DType::c32;
}

/// Whether every device and version of ATen gives the same results for the node.
inline bool is_exact(Node node) {
  const OpDef& op = node.op();
  if (op.is_exact)
    return op.is_exact(node) || (std::ranges::none_of(node.operands(), holds_floats) && !holds_floats(node.result()));
  const bool only_moves = op.family == OpFamily::view || op.family == OpFamily::copy;
  return only_moves ||
         (std::ranges::none_of(node.operands(), holds_floats) && std::ranges::none_of(node.results(), holds_floats));
}

/// Whether one rounding of a floating operand can change a result that is used by any amount.
inline bool is_discontinuous(Node node) {
  if (node.op().discontinuous) return true;
  if (node.op().family == OpFamily::region) {
    const auto has_any = [](const Arg& arg) {
      return arg.get<Subgraph>() && std::ranges::any_of((*arg.get<Subgraph>())->nodes(), is_discontinuous);
    };
    return std::ranges::any_of(node.args(), has_any);
  }
  // The other pointwise ops that give flags, such as `isnan`, are not tipped by a rounding.
  if (node.op().family == OpFamily::pointwise) return false;
  return std::ranges::any_of(node.results(),
                             [](Value result) { return result.data_use_count() > 0 && !holds_floats(result); });
}

class ExactValues {
 public:
  ExactValues(const Graph& graph, const StorageAnalysis& storage, const Constness& constness) {
    SideTable<ValueId, Node> by_storage;  // A write reaches the later readers of all views.
    for (Node node = graph.last_node(); node; node = node.previous()) {
      Node decider = is_discontinuous(node) && !is_rectifier_test(node, constness) ? node : Node();
      if (!decider && (!adds_in_any_order(node) || constness.is_constant(node))) {
        for (std::size_t i = 0; i < node.result_count() && !decider; ++i) decider = deciders_.get(node.result(i));
        for (std::size_t i = 0; node.effects().writes && i < node.operand_count() && !decider; ++i) {
          if (node.access(i) == Access::write) decider = by_storage.get(storage.storage_of(node.operand(i)));
        }
      }
      for (std::size_t i = 0; decider && i < node.operand_count(); ++i) {
        const Value operand = node.operand(i);
        if (node.access(i) != Access::metadata && holds_floats(operand))
          deciders_[operand] = by_storage[storage.storage_of(operand)] = decider;
      }
    }
  }

  /// A discontinuous node that the value feeds; null if there is none.
  Node decider(Value value) const { return deciders_.get(value); }

  void add_replacement(Value from, Value to) {
    if (const Node found = decider(from)) deciders_[to] = found;
  }

 private:
  static bool adds_in_any_order(Node node) {
    const OpFamily family = node.op().family;
    return (family == OpFamily::gemm || family == OpFamily::window || family == OpFamily::reduction) &&
           !node.op().is_exact;
  }

  /// Core ATen spells `prelu`, `elu` and `softplus` as `where(x > c, x, f(x))`, whose two sides meet at `c`.
  static bool is_rectifier_test(Node node, const Constness& constness) {
    const Value x = node.operand(0);
    const Node where = node.is("aten.gt.Scalar") ? sole_user(node.result()) : Node();
    const Value above = where.operand(1);
    const auto is_scaled = [](Value a, Value b) {
      return a.producer().is("aten.mul.Tensor") && a.producer().operand_count() == 1 && a.producer().operand(0) == b;
    };
    return where.is("aten.where.self") && where.operand(2).producer() && !constness.is_constant(where.operand(2)) &&
           (above == x || is_scaled(above, x) || is_scaled(x, above));
  }

  SideTable<ValueId, Node> deciders_;
};

}  // namespace weft::inline v1::detail
