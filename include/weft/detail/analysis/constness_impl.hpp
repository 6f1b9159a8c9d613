#pragma once

#include "weft/analysis/constness.hpp"
#include "weft/detail/analysis/replaceable.hpp"

namespace weft::inline v1 {

WEFT_INLINE Constness::Constness(const Graph& graph, const StorageAnalysis& storage, bool frozen)
    : storage_(storage), frozen_(frozen) {
  for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
}

WEFT_INLINE bool Constness::is_constant(Value value) const {
  if (!value.input()) return is_constant(value.producer()) && !storage_.is_written(value);
  const InputKind kind = value.input()->kind;
  const bool is_fixed = kind == InputKind::constant || (frozen_ && kind != InputKind::user &&
                                                        !value.input()->metadata.contains(detail::replaceable_mark));
  // The caller can write any input that shares storage with an output.
  return is_fixed && !storage_.facts(value).returned && !storage_.is_written(value);
}

WEFT_INLINE void Constness::add_node(Node node) {
  bool constant = node.op().is_known() && !node.effects().any();
  for (std::size_t i = 0; constant && i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    constant = node.access(i) == Access::metadata ? is_static(operand.meta()) : is_constant(operand);
  }
  constant_nodes_[node] = constant;
}

}  // namespace weft::inline v1
