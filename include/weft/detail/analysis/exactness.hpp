// Finds the values that must stay bit for bit the same, because they decide a discrete result: a comparison, an index
// or a rounded number.
//
// The search runs backward from each discontinuous op. It stops at a product, a convolution or a sum of values that are
// not constant, since ATen itself does not fix the order in which those ops add. If the search went on, nothing before
// the final `argmax` of a classifier could be folded.
#pragma once

#include "weft/analysis/constness.hpp"

namespace weft::inline v1::detail {

/// Whether the value is a floating scalar, or a tensor whose dtype is floating, complex or unknown to weft.
inline bool holds_floats(Value value) {
  if (!value.is_tensor()) return value.type().scalar()->kind == ScalarMeta::Kind::floating;
  return is_floating(value.dtype()) || value.dtype() >= DType::c32;
}

/// Whether every device and version of ATen gives the same results for the node.
inline bool is_exact(Node node) {
  const OpDef& op = node.op();
  const bool is_integral =
      std::ranges::none_of(node.operands(), holds_floats) && std::ranges::none_of(node.results(), holds_floats);
  // To compare integers with a floating literal, ATen converts them to floats, which may round. No type in the graph
  // shows that.
  if (is_integral && op.family == OpFamily::pointwise)
    return std::ranges::none_of(node.args(), [](const Arg& arg) { return arg.get<double>() != nullptr; });
  // Even among integers, a sort may be free to choose the order of equal elements.
  if (op.family == OpFamily::reduction && op.is_exact) return op.is_exact(node);
  return is_integral || (op.is_exact ? op.is_exact(node) : op.family == OpFamily::view || op.family == OpFamily::copy);
}

/// Whether a rounding error in a floating operand can cause an arbitrarily large change in a result that is used.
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

/// The floating values of a graph that feed a discontinuous node.
class ExactValues {
 public:
  /// The two analyses must outlive this one.
  ExactValues(const Graph& graph, const StorageAnalysis& storage, const Constness& constness)
      : storage_(storage), constness_(constness) {
    sweep(graph);
    // What one call writes to its inputs and buffers can feed a discontinuous node in a later call, perhaps by way of
    // another buffer. So if any written input feeds such a node, all written inputs are assumed to feed it.
    Values state = graph.inputs();
    std::erase_if(state, [&](Value input) { return !storage.is_written(input); });
    const auto found = std::ranges::find_if(state, [&](Value input) { return fed_by_storage(input) != Node(); });
    if (found == state.end()) return;
    const Node later = fed_by_storage(*found);
    for (const Value input : state) by_storage_[storage.storage_of(input)] = later;
    sweep(graph);
  }

  /// Returns a discontinuous node that the value feeds, directly or not, or null if there is none.
  Node discontinuous_user(Value value) const { return discontinuous_users_.get(value); }

  /// Records that `to` now feeds whatever `from` fed.
  void add_replacement(Value from, Value to) {
    if (const Node found = discontinuous_user(from)) discontinuous_users_[to] = found;
  }

  /// Marks the node's operands if the node is discontinuous, or if it hands their rounding on to a marked value. The
  /// node's users must have been visited first.
  void visit(Node node) {
    const auto& is_cancelled = node.op().is_jump_cancelled;
    Node discontinuity = is_discontinuous(node) && !(is_cancelled && is_cancelled(node)) ? node : Node();
    if (!discontinuity && (!adds_in_any_order(node) || constness_.is_constant(node))) {
      for (std::size_t i = 0; i < node.result_count() && !discontinuity; ++i)
        discontinuity = discontinuous_users_.get(node.result(i));
      for (std::size_t i = 0; node.effects().writes && i < node.operand_count() && !discontinuity; ++i) {
        if (node.access(i) == Access::write) discontinuity = fed_by_storage(node.operand(i));
      }
    }
    for (std::size_t i = 0; discontinuity && i < node.operand_count(); ++i) {
      if (node.access(i) != Access::metadata) mark(node.operand(i), discontinuity);
    }
  }

 private:
  /// Returns a discontinuous node that some value of the same alias class feeds, or null if there is none.
  Node fed_by_storage(Value value) const { return by_storage_.get(storage_.storage_of(value)); }

  void mark(Value value, Node discontinuity) {
    if (discontinuity && holds_floats(value))
      discontinuous_users_[value] = by_storage_[storage_.storage_of(value)] = discontinuity;
  }

  /// Walks the graph backward, and marks each value that feeds a discontinuous node.
  void sweep(const Graph& graph) {
    for (const Output& output : graph.outputs()) {
      const Value source = output.value.value_or(Value());
      if (output.target) mark(source, holds_floats(output.target) ? fed_by_storage(output.target) : source.producer());
    }
    for (Node node = graph.last_node(); node; node = node.previous()) visit(node);
  }

  static bool adds_in_any_order(Node node) {
    const OpFamily family = node.op().family;
    return (family == OpFamily::gemm || family == OpFamily::window || family == OpFamily::reduction) &&
           !node.op().is_exact;
  }

  const StorageAnalysis& storage_;
  const Constness& constness_;
  SideTable<ValueId, Node> discontinuous_users_;
  /// Indexed by alias class, since a write reaches the later readers of every view of the storage.
  SideTable<ValueId, Node> by_storage_;
};

}  // namespace weft::inline v1::detail
