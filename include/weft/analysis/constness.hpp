// Finds the values and nodes that are the same in every call of a graph, and so can be folded.
#pragma once

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// Tells which values of a graph are constant.
///
/// A value is constant if it has the same contents in every call, and keeps them from its definition to the end of the
/// call. The constant values are the graph's constants, its weights if they are frozen, and whatever a known op without
/// effects computes from constant values alone. A value whose storage is written is never constant.
class Constness {
 public:
  /// Analyses `graph`. Weights count as constant only if `frozen` is true. `storage` must outlive this object.
  Constness(const Graph& graph, const StorageAnalysis& storage, bool frozen);

  /// Returns whether the value is constant. A null value is not constant. Neither is a graph input that shares storage
  /// with an output, since the caller may write that output.
  bool is_constant(Value value) const;

  /// Returns whether the node computes the same results in every call, even if another node then writes those results.
  bool is_constant(Node node) const { return constant_nodes_.get(node); }

  /// Analyses a node that was made after this object. The producers of the node's operands must have been analysed.
  void add_node(Node node);

 private:
  const StorageAnalysis& storage_;
  bool frozen_;
  SideTable<NodeId, bool> constant_nodes_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/constness_impl.hpp"
#endif
