#pragma once

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// A value is constant if it is the same in every call, from its definition to the end: a constant or a frozen
/// weight that nothing writes, or what a node without effects computes from such values alone.
class Constness {
 public:
  /// `storage` must outlive this.
  Constness(const Graph& graph, const StorageAnalysis& storage, bool frozen) : storage_(storage), frozen_(frozen) {
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
  }

  bool is_constant(Value value) const {
    if (!value) return false;
    if (value.producer() ? !is_constant(value.producer()) : !is_fixed(value)) return false;
    return !storage_.is_written(value);
  }

  /// Whether the node computes the same in every call, even if something then writes its result.
  bool is_constant(Node node) const { return constant_nodes_.get(node); }

  void add_node(Node node) {
    bool constant = node.op().is_known() && !node.effects().any();
    for (std::size_t i = 0; constant && i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      constant = node.access(i) == Access::metadata ? is_static(operand.meta()) : is_constant(operand);
    }
    constant_nodes_[node] = constant;
  }

 private:
  /// A weight that the graph returns is the caller's to write.
  bool is_fixed(Value input) const {
    const InputKind kind = input.input()->kind;
    return (kind == InputKind::constant || (frozen_ && kind != InputKind::user)) && !storage_.facts(input).returned;
  }

  const StorageAnalysis& storage_;
  bool frozen_;
  SideTable<NodeId, bool> constant_nodes_;
};

}  // namespace weft::inline v1
