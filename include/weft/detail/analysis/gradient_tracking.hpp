// Follows gradients through a graph: forward to find the values that autograd tracks, and backward to find the outputs
// from which each value gets a gradient.
#pragma once

#include "weft/analysis/gradients.hpp"
#include "weft/detail/ir/dtypes.hpp"

namespace weft::inline v1::detail {

/// Whether gradients flow from the node's results to its operands. They do not flow through a `no_grad` region.
inline bool passes_gradients(Node node) {
  const bool no_grad_region =
      node.op().family == OpFamily::region && node.op().rewritable_subgraphs && node.arg("enabled") == Arg(false);
  return node.op().differentiable && !no_grad_region;
}

/// Whether the value's type allows a gradient.
inline bool is_trackable(Value value) {
  return value.type().has_storage() && (!value.is_tensor() || may_have_gradient(value.dtype()));
}

/// Whether a result of a region may be an operand of the region, or a view of an operand.
inline bool is_passed_through(Node region, std::size_t result) {
  const Arg body = region.arg("body");
  if (!body.get<Subgraph>() || region.result(result).aliasing() == Aliasing::fresh) return false;
  Value value = (*body.get<Subgraph>())->output(result).value.value_or(Value());
  while (value.base()) value = value.base();
  return value.input() || value.aliasing() == Aliasing::anything;
}

/// Computes the table that `gradient_tracking` returns, and extends the table as nodes are added.
class GradientTracking {
 public:
  /// `storage` must outlive this object.
  GradientTracking(const Graph& graph, const StorageAnalysis& storage, bool frozen) : storage_(storage) {
    for (const Value input : graph.inputs()) {
      if (input.input()->kind == InputKind::user) {
        set(input, Tracked::if_inputs_are);
      } else if (input.input()->requires_grad && !frozen) {
        set(input, Tracked::always);
      }
    }
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
  }

  const SideTable<ValueId, Tracked>& table() const { return tracked_; }

  void add_node(Node node) {
    const bool passes = passes_gradients(node);
    if (!passes && node.op().family != OpFamily::region) return;
    Tracked level = Tracked::never;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::metadata) continue;
      level = std::max({level, tracked_.get(node.operand(i)), written_.get(storage_.storage_of(node.operand(i)))});
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (passes && node.access(i) == Access::write) written_[storage_.storage_of(node.operand(i))] = level;
    }
    // A tracked operand that a `no_grad` region merely returns is still tracked.
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      if (passes || is_passed_through(node, i)) set(node.result(i), level);
    }
  }

 private:
  void set(Value value, Tracked level) { tracked_[value] = is_trackable(value) ? level : Tracked::never; }

  const StorageAnalysis& storage_;
  SideTable<ValueId, Tracked> tracked_;
  /// Indexed by alias class, since writing a tracked value into a view makes the base and all its views tracked.
  SideTable<ValueId, Tracked> written_;
};

/// For each value, whether its gradient flows on through an op that could turn a zero gradient into NaN, as the
/// backward pass of `sqrt` at 0 does.
inline SideTable<ValueId, bool> nan_gradient_risks(const Graph& graph, const StorageAnalysis& storage) {
  SideTable<ValueId, bool> at_risk, written;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (!passes_gradients(node)) continue;
    bool any = !node.op().has_finite_derivative();
    for (std::size_t i = 0; i < node.operand_count(); ++i)
      any |= at_risk.get(node.operand(i)) || written.get(storage.storage_of(node.operand(i)));
    for (std::size_t i = 0; any && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) written[storage.storage_of(node.operand(i))] = true;
    }
    for (const Value result : node.results()) at_risk[result] = any;
  }
  return at_risk;
}

/// For each value, the set of outputs from which the value gets a gradient. Bit i stands for output i, except that bit
/// 63 stands for output 63 and all later outputs.
inline SideTable<ValueId, std::uint64_t> gradient_reach(const Graph& graph, const StorageAnalysis& storage) {
  SideTable<ValueId, std::uint64_t> reach;
  // Indexed by alias class: a write affects all the outputs that the later readers of the storage affect.
  SideTable<ValueId, std::uint64_t> later;
  const auto add = [&](Value value, std::uint64_t outputs) {
    if (!is_trackable(value)) return;
    reach[value] |= outputs;
    later[storage.storage_of(value)] |= outputs;
  };
  for (std::size_t i = 0; i < graph.output_count(); ++i) {
    if (const Value value = graph.output(i).value.value_or(Value()))
      add(value, std::uint64_t{1} << std::min<std::size_t>(i, 63));
  }
  for (Node node = graph.last_node(); node; node = node.previous()) {
    std::uint64_t reached = 0;
    for (std::size_t i = 0; i < node.result_count(); ++i) reached |= reach.get(node.result(i));
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) reached |= later.get(storage.storage_of(node.operand(i)));
    }
    for (std::size_t i = 0; passes_gradients(node) && i < node.operand_count(); ++i) {
      if (node.access(i) != Access::metadata) add(node.operand(i), reached);
    }
  }
  return reach;
}

}  // namespace weft::inline v1::detail
