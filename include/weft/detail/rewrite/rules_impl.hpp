// The worklist driver behind `apply_rules`. After each rewrite, it revisits only the nodes that may have begun to
// match.
#pragma once

#include "weft/detail/support/text.hpp"
#include "weft/rewrite/rules.hpp"

namespace weft::inline v1 {
namespace detail {

/// Rejects a pattern with a misspelt op name or too many operands, which would otherwise silently match nothing.
inline Status check_pattern(const Context& context, const Pattern& pattern) {
  std::size_t most_params = 0;
  for (const std::string& name : pattern.ops) {
    if (pattern.is_unknown) continue;
    WEFT_ASSIGN(const OpDef* op, context.op(name));
    if (op->name != name) return invalid("{} is only a synonym of {}", name, op->name);
    most_params = std::max(most_params, op->params.size());
  }
  if (pattern.operands.size() > most_params && !pattern.accepts_op && !pattern.is_unknown) {
    return invalid("a pattern gives {} operands to {}, which takes {}", pattern.operands.size(),
                   pattern.ops.empty() ? "no op" : join(pattern.ops), most_params);
  }
  for (const Pattern& operand : pattern.operands) WEFT_TRY(check_pattern(context, operand));
  return {};
}

/// The number of ops on the longest path from the root of the pattern to a leaf.
inline std::size_t pattern_depth(const Pattern& pattern) {
  std::size_t depth = 0;
  for (const Pattern& operand : pattern.operands) depth = std::max(depth, pattern_depth(operand));
  return pattern.is_of_op() ? depth + 1 : 0;
}

/// A first-in, first-out queue of nodes. Adding a node that is already in the queue does nothing.
class Worklist {
 public:
  void add(Node node) {
    if (node && !std::exchange(queued_[node], true)) queue_.push_back(node);
  }

  /// Adds `user` and its transitive users, `depth` levels in all. These are the nodes at which a pattern of that depth
  /// can reach an operand of `user`.
  void add_with_users(Node user, std::size_t depth) {
    // A node that is already queued will be matched anyway, and so will its users, which come after it.
    if (!user || queued_.get(user)) return;
    add(user);
    for (std::size_t i = 0; depth > 1 && i < user.result_count(); ++i)
      user.result(i).for_each_use([&](const Use& use) { add_with_users(use.user, depth - 1); });
  }

  /// Removes and returns the next node that is still in the graph, or returns null if there is none.
  Node take() {
    while (!queue_.empty()) {
      const Node node = queue_.front();
      queue_.pop_front();
      queued_[node] = false;
      if (node.is_placed()) return node;
    }
    return {};
  }

  /// Adds the nodes that `edit` may have turned into matches: the new nodes, the users of the replacements, and the
  /// sole remaining user of each value that lost a user.
  void add_affected(const Edit& edit, std::size_t depth) {
    for (const Node node : edit.added) add(node);
    for (const Node user : edit.redirected) add_with_users(user, depth);
    for (const Node node : edit.removed) {
      for (const Value operand : node.operands()) {
        add_with_users(sole_user(operand), depth);
      }
    }
  }

 private:
  std::deque<Node> queue_;
  SideTable<NodeId, bool> queued_;
};

/// Offers the rule each match at `node`, until it commits a rewrite.
inline std::optional<Edit> apply_rule(Rewriter& rewriter, const Rule& rule, Node node) {
  for (const Match& match : Match::all(rule.pattern, node, rewriter.constness())) {
    std::optional<Edit> edit = rewriter.attempt({&node, 1}, [&](Rewrite& rw) {
      if (!match.objection().empty()) return rw.decline("{}", match.objection());
      rule.rewrite(match, rw);
    });
    if (edit) return edit;
  }
  return std::nullopt;
}

}  // namespace detail

WEFT_INLINE Status apply_rules(Rewriter& rewriter, const Rules& rules) {
  const Graph& graph = rewriter.graph();
  std::size_t depth = 1;
  for (const Rule& rule : rules) {
    WEFT_TRY(detail::check_pattern(graph.context(), rule.pattern));
    depth = std::max(depth, detail::pattern_depth(rule.pattern));
  }
  std::unordered_map<const OpDef*, std::vector<const Rule*>> by_root;
  const auto rules_for = [&](const OpDef& op) -> const std::vector<const Rule*>& {
    const auto [entry, is_new] = by_root.try_emplace(&op);
    for (std::size_t i = 0; is_new && i < rules.size(); ++i) {
      if (rules[i].pattern.matches_op(op)) entry->second.push_back(&rules[i]);
    }
    return entry->second;
  };

  detail::Worklist worklist;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (!rules_for(node.op()).empty()) worklist.add(node);
  }
  std::size_t fuel = 1000 + 32 * graph.node_count();
  while (const Node node = worklist.take()) {
    for (const Rule* rule : rules_for(node.op())) {
      const std::optional<Edit> edit = detail::apply_rule(rewriter, *rule, node);
      if (!edit) continue;
      if (--fuel == 0) return invalid("the rules keep rewriting without end; the last one rewrote {}", describe(node));
      worklist.add_affected(*edit, depth);
      break;
    }
  }
  return {};
}

}  // namespace weft::inline v1
