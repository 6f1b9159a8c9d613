// One sweep in graph order looks each node up in a hash table of the calls before it. The users of a merged node come
// later in the sweep, so they are looked up with their new operands.
//
// A node with an operand that nothing else uses can have no duplicate, and stays out of the table. That is most nodes.
// Such a node is entered later if a merge gives its operand another use.
#pragma once

#include <unordered_set>

#include "weft/detail/passes/algebra/quantization.hpp"
#include "weft/passes/algebra/remove_duplicates.hpp"

namespace weft::inline v1::passes {
namespace detail {

class DuplicateRemover {
 public:
  explicit DuplicateRemover(Rewriter& rewriter) : rewriter_(rewriter) {}

  void run() {
    Node barrier;
    for (Node node = rewriter_.graph().first_node(), next; node; node = next) {
      next = node.next();
      if (node.effects().any() && is_barrier(node)) barrier = node;
      if (!shares_all_operands(node) || !may_be_merged(node)) continue;
      Node& first = calls_.emplace(node).first->node;
      if (first == node) continue;
      // If the two cannot be merged, later duplicates have a better chance with the nearer one.
      if ((barrier && first.is_before(barrier)) || !merge(node, first)) first = node;
    }
  }

 private:
  /// A node, compared by its op and its arguments.
  struct Entry {
    explicit Entry(Node call) : node(call), hash(Arg(call.args()).hash() ^ std::hash<const OpDef*>()(&call.op())) {}

    bool operator==(const Entry& other) const {
      return hash == other.hash && node.is_placed() && other.node.is_placed() && &node.op() == &other.node.op() &&
             node.args() == other.node.args();
    }

    struct Hash {
      std::size_t operator()(const Entry& entry) const noexcept { return entry.hash; }
    };

    mutable Node node;
    std::size_t hash;
  };

  static bool shares_all_operands(Node node) {
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.operand(i).use_count() == 1) return false;
    }
    return true;
  }

  static bool may_be_merged(Node node) {
    return node.result_count() > 0 && node.op().is_known() && !node.effects().any() &&
           node.op().family != OpFamily::region && !is_quantization(node);
  }

  static bool is_expensive(Node node) {
    return node.op().family == OpFamily::gemm || node.op().family == OpFamily::window;
  }

  /// Returns whether computing `node` again is better than keeping the result of `first` in memory until then.
  static bool is_worth_recomputing(Node node, Node first) {
    constexpr double large_bytes = 1 << 20;
    constexpr int max_distance = 64;
    const Value result = node.result();
    if (is_expensive(node) || result.aliasing() == Aliasing::view || estimated_bytes(result) <= large_bytes)
      return false;
    for (int i = 0; i < max_distance && node != first; ++i) node = node.previous();
    return node != first;
  }

  /// Enters the nodes before `current` that were left out of the table as the only users of a result of `first`.
  void enter_sole_users(Node first, Node current) {
    for (const Value result : first.results()) {
      const Node user = result.use_count() == 1 ? result.uses()[0].user : Node();
      // A join is the only user of many values, and is hashed only once.
      if (user && user.is_before(current) && may_be_merged(user) && !std::exchange(is_entered_late_[user], true))
        calls_.emplace(user);
    }
  }

  /// f(x) = the earlier f(x)
  bool merge(Node node, Node first) {
    // A model file may have recorded other strides for the same call.
    if (!std::ranges::equal(node.results(), first.results(), {}, &Value::type, &Value::type)) return false;
    const auto reuse = [&](Rewrite& rw) { rw.replace(node, first.results()); };
    Status status;
    if (is_worth_recomputing(node, first)) {
      status = unsupported("the earlier result is large, and would stay in memory for long");
    } else if (!is_expensive(node)) {
      // If commit declines, `attempt` reports the reason.
      static_cast<void>(rewriter_.preview(reuse, [&](const Edit& edit, Rewrite&) {
        if (!edit.added.empty()) status = unsupported("a copy of the earlier result would cost as much");
      }));
    }

    if (status) enter_sole_users(first, node);
    return rewriter_.attempt({&node, 1}, [&](Rewrite& rw) { status ? reuse(rw) : rw.decline(status.error()); })
        .has_value();
  }

  Rewriter& rewriter_;
  std::unordered_set<Entry, Entry::Hash> calls_;
  SideTable<NodeId, bool> is_entered_late_;
};

}  // namespace detail

WEFT_INLINE Pass remove_duplicates() {
  return {"remove_duplicates", Stage::pre_grad, "equal calls are computed once", [](PassContext& pass) {
            detail::DuplicateRemover(pass.rewriter).run();
            return Status();
          }};
}

}  // namespace weft::inline v1::passes
