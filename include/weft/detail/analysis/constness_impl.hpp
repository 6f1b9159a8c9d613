#pragma once

#include "weft/analysis/constness.hpp"

namespace weft::inline v1 {

WEFT_INLINE Constness::Constness(const Graph& graph, const StorageAnalysis& storage, bool frozen)
    : storage_(storage), frozen_(frozen) {
  for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
}

WEFT_INLINE bool Constness::is_constant(Value value) const {
  if (!value) return false;
  if (value.producer() ? !is_constant(value.producer()) : !is_fixed(value)) return false;
  return !storage_.is_written(value);
}

WEFT_INLINE void Constness::add_node(Node node) {
  bool constant = node.op().is_known() && !node.effects().any();
  for (std::size_t i = 0; constant && i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    constant = node.access(i) == Access::metadata ? is_static(operand.meta()) : is_constant(operand);
  }
  constant_nodes_[node] = constant;
}

/// Whether a graph input is a constant or a frozen weight that the caller cannot write. The caller can write any input
/// that shares storage with an output.
WEFT_INLINE bool Constness::is_fixed(Value input) const {
  const InputKind kind = input.input()->kind;
  return (kind == InputKind::constant || (frozen_ && kind != InputKind::user)) && !storage_.facts(input).returned;
}

}  // namespace weft::inline v1
