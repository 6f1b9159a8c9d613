#pragma once

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// A value is constant if it is the same in every call, from its definition to the end: a constant or a frozen
/// weight that nothing writes, or what a node without effects computes from such values alone.
class Constness {
 public:
  /// `storage` must outlive this.
  Constness(const Graph& graph, const StorageAnalysis& storage, bool frozen);

  bool is_constant(Value value) const;

  /// Whether the node computes the same in every call, even if something then writes its result.
  bool is_constant(Node node) const { return constant_nodes_.get(node); }

  void add_node(Node node);

 private:
  bool is_fixed(Value input) const;

  const StorageAnalysis& storage_;
  bool frozen_;
  SideTable<NodeId, bool> constant_nodes_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/constness_impl.hpp"
#endif
