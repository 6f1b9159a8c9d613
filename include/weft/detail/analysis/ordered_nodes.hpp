// A set of placed nodes in graph order. Inserting or erasing any node takes logarithmic time.
#pragma once

#include "weft/ir/handles.hpp"

namespace weft::inline v1::detail {

struct InGraphOrder {
  bool operator()(Node a, Node b) const { return a.is_before(b); }
};

class OrderedNodes {
 public:
  bool empty() const { return nodes_.empty(); }

  void insert(Node node) {
    nodes_.insert(nodes_.end(), node);
    listed_.clear();
  }

  void erase(Node node) {
    nodes_.erase(node);
    listed_.clear();
  }

  /// Adds all the nodes of `other`.
  void absorb(OrderedNodes other) {
    if (nodes_.size() < other.nodes_.size()) nodes_.swap(other.nodes_);
    nodes_.merge(other.nodes_);
    listed_.clear();
  }

  /// The first node of the set in the range [`from`, `until`), or null. A null bound stands for the end of the graph.
  Node first(Node from, Node until) const {
    const auto found = from ? nodes_.lower_bound(from) : nodes_.end();
    return found != nodes_.end() && (!until || found->is_before(until)) ? *found : Node();
  }

  /// The nodes in graph order. The vector is cached until the set changes.
  const std::vector<Node>& list() const {
    if (listed_.size() != nodes_.size()) listed_.assign(nodes_.begin(), nodes_.end());
    return listed_;
  }

 private:
  std::set<Node, InGraphOrder> nodes_;
  mutable std::vector<Node> listed_;
};

}  // namespace weft::inline v1::detail
