// Finds and erases the nodes whose results nothing reads. Commit and dead code elimination share these functions.
#pragma once

#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// Returns the nodes whose results nothing would read after a rewrite, with users before their producers.
///
/// `leaves` are the existing values that the rewrite's new computation reads. A node with effects is never unused,
/// except for `superseded`, whose effects the new nodes take over.
inline std::vector<Node> nodes_left_unused(const std::vector<Replacement>& replacements, const Values& leaves,
                                           Node superseded = {}) {
  // The counts after the rewrite: for each value its readers, and for each node its results that have a reader.
  std::unordered_map<std::uint32_t, std::size_t> readers, read_results;
  const auto count = [&](Value value) -> std::size_t& {
    return readers.try_emplace(value.id().index, value.data_use_count()).first->second;
  };
  const auto results_read = [&](Node node) -> std::size_t& {
    return read_results.try_emplace(node.id().index, node.read_result_count()).first->second;
  };
  std::unordered_set<std::uint32_t> replaced;
  for (const auto& [from, to] : replacements) {
    replaced.insert(from.id().index);
    if (std::exchange(count(from), 0) > 0) --results_read(from.producer());
  }
  for (const Value leaf : leaves) {
    if (leaf.producer() && ++count(leaf) == 1) ++results_read(leaf.producer());
  }

  std::vector<Node> unused;
  const auto consider = [&](Node node) {
    if (results_read(node) > 0 || (node.effects().any() && node != superseded)) return;
    unused.push_back(node);
    results_read(node) = SIZE_MAX;  // Keeps the node from being listed twice.
  };
  for (const Replacement& replacement : replacements) consider(replacement.from.producer());
  for (std::size_t n = 0; n < unused.size(); ++n) {
    const Node node = unused[n];
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      if (node.access(i) == Access::metadata || !operand.producer() || replaced.contains(operand.id().index)) continue;
      if (--count(operand) > 0) continue;
      --results_read(operand.producer());
      consider(operand.producer());
    }
  }
  return unused;
}

/// Makes a size query ask one of `others`, if one has the same size in some dimension and is defined before the query.
/// Otherwise the query stays as it is.
inline void redirect_size_query(Graph& graph, Node query, const Values& others) {
  const Size wanted = query.result().type().scalar()->value;
  for (const Value other : others) {
    if (!other.is_tensor() || (other.producer() && !other.producer().is_before(query))) continue;
    const auto found = std::ranges::find(other.sizes(), wanted);
    if (found == other.sizes().end()) continue;
    graph.set_operand(query, 0, other);
    return graph.set_attribute(query, 1, found - other.sizes().begin());
  }
}

/// Erases the users in `uses` if all of them are metadata assertions, and returns whether they all were. Inference has
/// already proved such assertions.
inline bool erase_if_assertions(Graph& graph, const std::vector<Use>& uses) {
  const auto is_assertion = [](const Use& use) { return use.user.has_role(OpRole::metadata_check); };
  if (!std::ranges::all_of(uses, is_assertion)) return false;
  for (const Use& use : uses) graph.erase(use.user);
  return true;
}

/// Erases `node`, whatever its effects, if nothing needs its results, and returns whether the node was erased.
///
/// Metadata assertions on the results are erased with the node. Size queries on the results are redirected to the
/// node's operands or to the new values of `replacements`. Any use that remains keeps the node.
inline bool erase_if_unread(Graph& graph, Node node, const std::vector<Replacement>& replacements = {}) {
  if (!node.is_placed() || node.result_count() == 0 || node.read_result_count() > 0) return false;
  std::vector<Use> left;
  Values others;
  for (const Value result : node.results()) {
    for (const Use& use : result.uses()) {
      if (!use.user.has_role(OpRole::size_query)) continue;
      if (others.empty()) {
        others = node.operands();
        for (const Replacement& replacement : replacements) others.push_back(replacement.to);
      }
      redirect_size_query(graph, use.user, others);
    }
    std::ranges::copy(result.uses(), std::back_inserter(left));
  }
  if (!erase_if_assertions(graph, left)) return false;
  graph.erase(node);
  return true;
}

/// Like `erase_if_unread`, but keeps a node that has effects.
inline bool erase_if_unused(Graph& graph, Node node, const std::vector<Replacement>& replacements = {}) {
  return !node.effects().any() && erase_if_unread(graph, node, replacements);
}

}  // namespace weft::inline v1::detail
