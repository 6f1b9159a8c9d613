// Which values must keep every bit, because they decide something discrete: a comparison, an index or a rounded number.
//
// The search runs back from each discontinuous op. It stops at a product, a convolution or a sum of values that are not
// constant, since ATen itself does not fix the order in which those add. Otherwise nothing before a classifier's final
// `argmax` could be folded.
#pragma once

#include "weft/analysis/constness.hpp"

namespace weft::inline v1::detail {

inline bool holds_floats(Value value) {
  if (!value.is_tensor()) return value.type().scalar()->kind == ScalarMeta::Kind::floating;
  return is_floating(value.dtype()) || value.dtype() >= DType::c32;
}

/// Whether every device and version of ATen gives the same results for the node.
inline bool is_exact(Node node) {
  const OpDef& op = node.op();
  const bool is_integral =
      std::ranges::none_of(node.operands(), holds_floats) && std::ranges::none_of(node.results(), holds_floats);
  // Integers are compared with a fraction in the default dtype, which no type in the graph shows.
  if (is_integral && op.family == OpFamily::pointwise)
    return std::ranges::none_of(node.args(), [](const Arg& arg) { return arg.get<double>() != nullptr; });
  return is_integral || (op.is_exact ? op.is_exact(node) : op.family == OpFamily::view || op.family == OpFamily::copy);
}

/// Whether one rounding of a floating operand can change a result that is used by any amount.
inline bool is_discontinuous(Node node) {
  if (node.op().is_discontinuous && node.op().is_discontinuous(node)) return true;
  if (node.op().family == OpFamily::region) {
    const auto has_any = [](const Arg& arg) {
      return arg.get<Subgraph>() && std::ranges::any_of((*arg.get<Subgraph>())->nodes(), is_discontinuous);
    };
    return std::ranges::any_of(node.args(), has_any);
  }
  return std::ranges::any_of(node.results(), [&](Value result) {
    return !holds_floats(result) && (result.data_use_count() > 0 || node.effects().writes);
  });
}

class ExactValues {
 public:
  ExactValues(const Graph& graph, const StorageAnalysis& storage, const Constness& constness) {
    SideTable<ValueId, Node> by_storage;  // A write reaches the later readers of all views.
    sweep(graph, storage, constness, by_storage);
    // What one call leaves in its inputs and buffers decides in a later one, perhaps by way of another buffer.
    Values state = graph.inputs();
    std::erase_if(state, [&](Value input) { return !storage.is_written(input); });
    const auto decides = [&](Value input) { return static_cast<bool>(by_storage.get(storage.storage_of(input))); };
    const auto found = std::ranges::find_if(state, decides);
    if (found == state.end()) return;
    const Node later = by_storage.get(storage.storage_of(*found));
    for (const Value input : state) by_storage[storage.storage_of(input)] = later;
    sweep(graph, storage, constness, by_storage);
  }

  /// A discontinuous node that the value feeds; null if there is none.
  Node discontinuous_user(Value value) const { return deciders_.get(value); }

  void add_replacement(Value from, Value to) {
    if (const Node found = discontinuous_user(from)) deciders_[to] = found;
  }

 private:
  void sweep(const Graph& graph, const StorageAnalysis& storage, const Constness& constness,
             SideTable<ValueId, Node>& by_storage) {
    const auto mark = [&](Value value, Node decider) {
      if (decider && holds_floats(value)) deciders_[value] = by_storage[storage.storage_of(value)] = decider;
    };
    for (const Output& output : graph.outputs()) {
      const Value source = output.value.value_or(Value());
      if (output.target)
        mark(source,
             holds_floats(output.target) ? by_storage.get(storage.storage_of(output.target)) : source.producer());
    }
    for (Node node = graph.last_node(); node; node = node.previous()) {
      const auto& is_cancelled = node.op().is_jump_cancelled;
      Node decider = is_discontinuous(node) && !(is_cancelled && is_cancelled(node)) ? node : Node();
      if (!decider && (!adds_in_any_order(node) || constness.is_constant(node))) {
        for (std::size_t i = 0; i < node.result_count() && !decider; ++i) decider = deciders_.get(node.result(i));
        for (std::size_t i = 0; node.effects().writes && i < node.operand_count() && !decider; ++i) {
          if (node.access(i) == Access::write) decider = by_storage.get(storage.storage_of(node.operand(i)));
        }
      }
      for (std::size_t i = 0; decider && i < node.operand_count(); ++i) {
        if (node.access(i) != Access::metadata) mark(node.operand(i), decider);
      }
    }
  }

  static bool adds_in_any_order(Node node) {
    const OpFamily family = node.op().family;
    return (family == OpFamily::gemm || family == OpFamily::window || family == OpFamily::reduction) &&
           !node.op().is_exact;
  }

  SideTable<ValueId, Node> deciders_;
};

}  // namespace weft::inline v1::detail
