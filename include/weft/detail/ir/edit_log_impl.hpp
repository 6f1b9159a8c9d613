#pragma once

#include "weft/detail/ir/walk.hpp"
#include "weft/ir/edit_log.hpp"

namespace weft::inline v1 {
namespace detail {

/// Compares arguments from two versions of a graph. Values are compared by id.
inline bool is_same_arg(const Arg& a, const Arg& b) {
  if (a.get<Value>() && b.get<Value>()) return a.get<Value>()->id() == b.get<Value>()->id();
  return a.get<Arg::List>() && b.get<Arg::List>() ? std::ranges::equal(a.items(), b.items(), is_same_arg) : a == b;
}

inline bool is_same_call(Node a, Node b) {
  return &a.op() == &b.op() && std::ranges::equal(a.args(), b.args(), is_same_arg) &&
         std::ranges::equal(a.results(), b.results(), {}, &Value::type, &Value::type);
}

/// Marks the largest set of nodes that have the same order in `after` as in `before`, by finding a longest increasing
/// subsequence.
inline SideTable<NodeId, bool> unmoved_nodes(const Graph& before, const Graph& after) {
  std::vector<Node> tails;
  SideTable<NodeId, Node> predecessor;
  for (Node node = after.first_node(); node; node = node.next()) {
    const Node old = placed_in(before, node);
    if (!old) continue;
    const auto place = std::ranges::lower_bound(tails, old, &Node::is_before);
    predecessor[old] = place == tails.begin() ? Node() : place[-1];
    (place == tails.end() ? tails.emplace_back() : *place) = old;
  }
  SideTable<NodeId, bool> unmoved;
  for (Node node = tails.empty() ? Node() : tails.back(); node; node = predecessor.get(node)) unmoved[node] = true;
  return unmoved;
}

}  // namespace detail

WEFT_INLINE EditLog edit_log(const Graph& before, const Graph& after) {
  EditLog log;
  const auto lacks = [](const Graph& graph, ValueId id) {
    return id.index >= graph.checkpoint().values || !graph[id].is_defined();
  };
  for (const Value input : after.inputs()) {
    if (lacks(before, input)) log.added_inputs.push_back(input);
  }
  const SideTable<NodeId, bool> unmoved = detail::unmoved_nodes(before, after);
  for (Node node = after.first_node(); node; node = node.next()) {
    const Node old = detail::placed_in(before, node);
    if (!unmoved.get(node)) log.placed.push_back({node, !old});
    if (old && !detail::is_same_call(old, node)) log.updated.push_back(node);
  }
  log.outputs_differ =
      !std::ranges::equal(before.outputs(), after.outputs(), detail::is_same_arg, &Output::value, &Output::value);
  for (Node node = before.first_node(); node; node = node.next()) {
    if (!detail::placed_in(after, node)) log.removed.push_back(node);
  }
  std::ranges::reverse(log.removed);
  for (const Value input : before.inputs()) {
    if (lacks(after, input)) log.removed_inputs.push_back(input);
  }
  return log;
}

}  // namespace weft::inline v1
