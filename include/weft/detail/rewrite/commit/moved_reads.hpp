// The part of commit that checks that no read moves across a write, or across a change of global state.
//
// The new nodes read existing values, called the leaves, at a single program point. The old computation consists of the
// nodes between the leaves and the replaced values, and may have done its reads at other points. Commit finds the old
// computation itself instead of asking the rule, so that a rule cannot forget part of it.
#pragma once

#include "weft/analysis/storage.hpp"
#include "weft/ir/queries.hpp"
#include "weft/ir/verify.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// The operands of `node` in the range [`first`, `end`), on which the replaced values depend.
struct OperandRange {
  Node node;
  std::size_t first = 0, end = node.operand_count();
};

/// If `node` selects from a `stack` along the stacked dimension, returns the single operand of the stack that it reads.
/// The search then need not visit the other operands, however many there are.
inline std::optional<OperandRange> selected_part(Node node) {
  const Node stack = node.has_role(OpRole::select) ? node.operand(0).producer() : Node();
  if (!stack.has_role(OpRole::stack) || dim_of(stack) != dim_of(node) || node.arg("index").get<Value>())
    return std::nullopt;
  const auto index = node.arg("index").value_or<std::int64_t>(0);
  const auto part = static_cast<std::size_t>(index) + (index < 0 ? stack.operand_count() : 0);
  return part < stack.operand_count() ? std::optional(OperandRange{stack, part, part + 1}) : std::nullopt;
}

/// Returns whether `replacements` only replace results of one node with the same results of an earlier, equal call.
inline bool reuses_equal_call(const std::vector<Replacement>& replacements) {
  const Node node = replacements[0].from.producer(), first = replacements[0].to.producer();
  const auto corresponds = [&](const Replacement& each) {
    return each.from.producer() == node && each.to == first.result(result_index(each.from));
  };
  return first && first.is_placed() && &first.op() == &node.op() && first.is_before(node) && !node.effects().any() &&
         std::ranges::all_of(replacements, corresponds) && first.args() == node.args();
}

/// Returns an error if the new nodes might read different data than the old computation did. The new nodes go before
/// `point`, or at the end of the graph if `point` is null.
inline Status check_moved_reads(const Graph& graph, const StorageAnalysis& storage, const Values& leaves,
                                const std::vector<Replacement>& replacements, Node point) {
  if (!storage.has_writers() && !storage.first_barrier(graph.first_node())) return {};
  const auto unwritten = [&](Value value, Node from, Node until) -> Status {
    const Node writer = storage.first_writer(value, from, until);
    return writer ? unsupported("a read of {} would move across {}", describe(value), describe(writer)) : Status();
  };
  const auto after_definition = [&](Value value) {
    return value.producer() ? value.producer().next() : graph.first_node();
  };

  // Two equal calls agree however their operands were computed, so only what lies between the calls matters.
  if (reuses_equal_call(replacements)) {
    const Node node = replacements[0].from.producer(), first = replacements[0].to.producer();
    if (const Node barrier = storage.first_barrier(first, node))
      return unsupported("{} would move across {}", describe(node), describe(barrier));
    for (const Value operand : node.operands()) WEFT_TRY(unwritten(operand, first, node));
    for (const Value leaf : leaves) WEFT_TRY(unwritten(leaf, first, point));
    return {};
  }

  std::unordered_set<std::uint32_t> is_leaf, read_before, visited;
  for (const Value leaf : leaves) is_leaf.insert(leaf.id().index);
  std::vector<OperandRange> pending;
  const auto visit = [&](Node node) {
    if (visited.insert(node.id().index).second) pending.push_back({node});
  };
  for (const Replacement& replacement : replacements) visit(replacement.from.producer());

  // If a rule drops an operand, the search finds no leaf to stop at. The budget keeps it from crossing the whole graph.
  std::size_t budget = 4096 + 64 * (leaves.size() + replacements.size()), work = 0;
  for (const OperandRange& reads : pending) budget += 16 * reads.end;
  while (!pending.empty()) {
    const auto [node, first, end] = pending.back();
    pending.pop_back();
    work += 1 + end - first;
    if (work > budget) return unsupported("the replaced computation is too large to check against writes");
    const auto [from, until] = !point || node.is_before(point) ? std::pair(node, point) : std::pair(point, node.next());
    if (const Node barrier = storage.first_barrier(from, until)) {
      return unsupported("{} would move across {}", describe(node), describe(barrier));
    }
    for (std::size_t i = first; i < end; ++i) {
      const Value operand = node.operand(i);
      if (node.access(i) == Access::metadata || !operand.type().has_storage()) continue;
      if (is_leaf.contains(operand.id().index)) {
        read_before.insert(operand.id().index);
        WEFT_TRY(unwritten(operand, from, until));
      } else {
        // The rule assumes that this intermediate value was not written between its definition and this read.
        WEFT_TRY(unwritten(operand, after_definition(operand), node));
        if (const std::optional<OperandRange> part = selected_part(node)) {
          pending.push_back(*part);
        } else if (operand.producer()) {
          visit(operand.producer());
        }
      }
    }
  }
  // A leaf that the old computation did not read must not be written between its definition and the new nodes.
  for (const Value leaf : leaves) {
    if (read_before.contains(leaf.id().index)) continue;
    WEFT_TRY(unwritten(leaf, after_definition(leaf), point));
  }
  return {};
}

}  // namespace weft::inline v1::detail
