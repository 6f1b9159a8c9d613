#pragma once

#include "weft/analysis/gradients.hpp"
#include "weft/detail/ir/dtypes.hpp"

namespace weft::inline v1::detail {

inline bool passes_gradients(Node node) {
  const bool no_grad_region =
      node.op().family == OpFamily::region && node.op().rewritable_subgraphs && node.arg("enabled") == Arg(false);
  return node.op().differentiable && !no_grad_region;
}

/// Whether a result of a region is one of its operands, or a view of one.
inline bool is_handed_through(Node region, std::size_t result) {
  const Arg body = region.arg("body");
  if (!body.get<Subgraph>() || region.result(result).aliasing() == Aliasing::fresh) return false;
  Value value = (*body.get<Subgraph>())->output(result).value.value_or(Value());
  while (value.base()) value = value.base();
  return value.input() || value.aliasing() == Aliasing::anything;
}

class GradientTracking {
 public:
  /// `storage` must outlive this.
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
    // What a region without gradients only hands through is still tracked.
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      if (passes || is_handed_through(node, i)) set(node.result(i), level);
    }
  }

 private:
  void set(Value value, Tracked level) {
    const bool integral = value.is_tensor() && !may_have_gradient(value.dtype());
    tracked_[value] = value.type().has_storage() && !integral ? level : Tracked::never;
  }

  const StorageAnalysis& storage_;
  SideTable<ValueId, Tracked> tracked_;
  SideTable<ValueId, Tracked> written_;  // By storage: writing a view makes its base and all other views tracked.
};

/// The values whose gradient flows on through an op that could turn a zero into NaN, as `sqrt` at 0 does.
inline SideTable<ValueId, bool> singular_values(const Graph& graph, const StorageAnalysis& storage) {
  SideTable<ValueId, bool> singular, written;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (!passes_gradients(node)) continue;
    bool any = !node.op().has_finite_derivative();
    for (std::size_t i = 0; i < node.operand_count(); ++i)
      any |= singular.get(node.operand(i)) || written.get(storage.storage_of(node.operand(i)));
    for (std::size_t i = 0; any && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) written[storage.storage_of(node.operand(i))] = true;
    }
    for (const Value result : node.results()) singular[result] = any;
  }
  return singular;
}

/// For each value, the outputs whose gradients reach it: bit i for output i, and the last bit for all further ones.
inline SideTable<ValueId, std::uint64_t> gradient_reach(const Graph& graph, const StorageAnalysis& storage) {
  SideTable<ValueId, std::uint64_t> reach;
  SideTable<ValueId, std::uint64_t> later;  // By storage: what is written reaches all that its later readers do.
  const auto add = [&](Value value, std::uint64_t outputs) {
    if (!value.type().has_storage() || (value.is_tensor() && !may_have_gradient(value.dtype()))) return;
    reach[value] |= outputs;
    later[storage.storage_of(value)] |= outputs;
  };
  const std::vector<Output> outputs = graph.outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const Value* value = outputs[i].value.get<Value>())
      add(*value, std::uint64_t{1} << std::min<std::size_t>(i, 63));
  }
  const std::vector<Node> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    std::uint64_t reached = 0;
    for (std::size_t i = 0; i < node->result_count(); ++i) reached |= reach.get(node->result(i));
    for (std::size_t i = 0; i < node->operand_count(); ++i) {
      if (node->access(i) == Access::write) reached |= later.get(storage.storage_of(node->operand(i)));
    }
    for (std::size_t i = 0; passes_gradients(*node) && i < node->operand_count(); ++i) {
      if (node->access(i) != Access::metadata) add(node->operand(i), reached);
    }
  }
  return reach;
}

}  // namespace weft::inline v1::detail
