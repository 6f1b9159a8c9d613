// Which values follow when a caller moves the module to another device or dtype, with `.to()` or `.double()`.
//
// Parameters and buffers follow, and the caller then gives inputs to match. Plain tensor attributes and the results of
// factories stay as they are, unless an op such as `type_as` or `new_ones` takes its dtype from a value that follows.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// In the metadata of a constant that was folded only from values that do not follow.
inline constexpr std::string_view unmoved_mark = "weft.unmoved";

inline bool follows_module(const Input& input) {
  return input.kind != InputKind::attribute && !input.metadata.contains(unmoved_mark);
}

class ModuleState {
 public:
  explicit ModuleState(const Graph& graph) {
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
  }

  bool follows(Value value) const {
    return value.is_tensor() && (value.input() ? follows_module(*value.input()) : nodes_.get(value.producer()));
  }

  void add_node(Node node) {
    bool any = false;
    for (std::size_t i = 0; i < node.operand_count() && !any; ++i) any = follows(node.operand(i));
    nodes_[node] = any;
  }

 private:
  SideTable<NodeId, bool> nodes_;
};

}  // namespace weft::inline v1::detail
