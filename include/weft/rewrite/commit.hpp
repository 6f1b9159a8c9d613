// Decides whether a staged rewrite keeps the contract, and adds the copies that make it do so. It changes nothing in
// the graph: `Rewriter` applies the plan that comes out.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "weft/rewrite/dead_code.hpp"
#include "weft/rewrite/layout_changes.hpp"
#include "weft/rewrite/moved_reads.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

struct CommitPlan {
  Edit edit;
  /// The added nodes go before this one, or last.
  Node point;
  /// The constants that the rule made, used or not.
  Values constants;
  std::vector<std::pair<Value, Type>> retyped;
};

class Commit {
 public:
  Commit(Rewrite& rewrite, const Contract& contract, bool in_subgraph)
      : rw_(rewrite),
        replacements_(rewrite.replacements_),
        storage_(rewrite.storage()),
        contract_(contract),
        in_subgraph_(in_subgraph) {}

  /// An error is the reason to decline.
  Result<CommitPlan> plan() && {
    WEFT_TRY(check_replacements());
    drop_unused_nodes();
    WEFT_TRY(check_new_nodes());
    const Values leaves = find_leaves();
    WEFT_TRY(choose_point(leaves));
    WEFT_TRY(check_moved_reads(rw_.graph(), storage_, data_leaves(), replacements_, plan_.point));
    WEFT_TRY(add_copies());
    for (const Node node : rw_.staged_) {
      if (!rw_.policy_.can_emit(node.op())) return unsupported("the target has no {}", node.op().name);
    }
    plan_.edit = {rw_.staged_, replacements_, nodes_left_unused(replacements_, data_leaves())};
    return std::move(plan_);
  }

 private:
  /// How far a chain of views is followed. Giving up only means assuming the worst.
  static constexpr int max_view_depth = 64;

  Status check_replacements() const {
    std::unordered_set<std::uint32_t> seen;
    for (const auto& [from, to] : replacements_) {
      if (rw_.is_staged(from) || !from.producer() || !from.producer().is_placed()) {
        return invalid("{} is not the result of a node in the graph", describe(from));
      }
      if (!seen.insert(from.id().index).second) return invalid("{} is replaced twice", describe(from));
      if (!same_kind_of_value(from.type(), to.type())) {
        return invalid("{} is {}, but its replacement is {}", describe(from), to_string(from.type()),
                       to_string(to.type()));
      }
    }
    for (const Replacement& replacement : replacements_) {
      if (seen.contains(replacement.to.id().index)) return invalid("{} is itself replaced", describe(replacement.to));
    }
    return {};
  }

  static bool same_kind_of_value(const Type& a, const Type& b) {
    if (types_conflict(a, b)) return false;
    if (a.scalar()) return true;
    const auto surely_equal = [](Size x, Size y) { return surely(equal(x, y)); };
    return a.tensor()->device == b.tensor()->device &&
           std::ranges::equal(a.tensor()->sizes, b.tensor()->sizes, surely_equal);
  }

  void drop_unused_nodes() {
    std::unordered_set<std::uint32_t> needed;
    for (const Replacement& replacement : replacements_) needed.insert(replacement.to.producer().id().index);
    for (auto node = rw_.staged_.rbegin(); node != rw_.staged_.rend(); ++node) {
      if (node->effects().any()) needed.insert(node->id().index);
      if (!needed.contains(node->id().index)) continue;
      for (const Value operand : node->operands()) needed.insert(operand.producer().id().index);
    }
    std::erase_if(rw_.staged_, [&](Node node) { return !needed.contains(node.id().index); });
  }

  Status check_new_nodes() {
    for (std::size_t id = rw_.start_.values; id < rw_.graph().checkpoint().values; ++id) {
      if (const Value value = rw_.graph()[ValueId(id)]; value.input()) plan_.constants.push_back(value);
    }
    if (in_subgraph_ && !plan_.constants.empty()) return unsupported("a subgraph cannot hold constants");
    for (const Node node : rw_.staged_) {
      if (node.effects().ordered) return unsupported("a new {} would have effects", node.op().name);
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        const Value written = node.access(i) == Access::write ? home(node.operand(i)) : Value();
        if (written && (!rw_.is_staged(written) || written.input())) {
          return unsupported("a new {} would write {}", node.op().name, describe(written));
        }
      }
      for (const Value result : node.results()) {
        const bool unproved =
            result.aliasing() == Aliasing::view && result.base().meta().layout && !result.meta().layout;
        if (unproved || result.aliasing() == Aliasing::anything || node.layout_use() == LayoutUse::addresses) {
          return unsupported("cannot tell what a new {} would view", node.op().name);
        }
      }
    }
    return {};
  }

  /// The existing values that the new computation needs, in any way or only for their elements.
  Values find_leaves(bool data_only = false) const {
    Values leaves;
    for (const Node node : rw_.staged_) {
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        if (!data_only || node.access(i) != Access::metadata) leaves.push_back(node.operand(i));
      }
    }
    for (const Replacement& replacement : replacements_) leaves.push_back(replacement.to);
    std::erase_if(leaves, [&](Value value) { return rw_.is_staged(value); });
    return leaves;
  }
  Values data_leaves() const { return find_leaves(true); }

  /// Right after the last replaced node, or right before the first use of a replaced value if that is sooner.
  Status choose_point(const Values& leaves) {
    Node last = replacements_[0].from.producer();
    for (const Replacement& replacement : replacements_) {
      if (last.is_before(replacement.from.producer())) last = replacement.from.producer();
    }
    Node& point = plan_.point = last.next();
    for (const Replacement& replacement : replacements_) {
      for (const Use& use : replacement.from.uses()) {
        if (use.user && (!point || use.user.is_before(point))) point = use.user;
      }
    }
    for (const Value leaf : leaves) {
      const Node producer = leaf.producer();
      if (producer && (!producer.is_placed() || (point && !producer.is_before(point)))) {
        return unsupported("{} is not defined where the new nodes would go", describe(leaf));
      }
    }
    return {};
  }

  /// Copies each replacement whose storage or layout would show, until none does. A copy that does not help declines.
  Status add_copies() {
    std::vector<bool> copied(replacements_.size());
    while (true) {
      count_claims();
      const LayoutChanges layouts(replacements_, contract_.free_outputs && !in_subgraph_);
      std::vector<LayoutChanges::Objection> objections = layouts.objections();
      for (std::size_t i = 0; i < replacements_.size(); ++i) {
        if (const Status kept = check_sharing(replacements_[i]); !kept) objections.push_back({i, kept.error().message});
      }
      if (objections.empty()) {
        plan_.retyped = layouts.retyped();
        return {};
      }
      const std::vector<bool> copied_before = copied;
      for (const auto& [i, reason] : objections) {
        auto& [from, to] = replacements_[i];
        if (copied_before[i] || is_needed_copy(from, to))
          return unsupported("{} cannot be replaced: {}", describe(from), reason);
        if (!copied[i]) to = copy_like(from, to);
        copied[i] = true;
      }
      WEFT_TRY(rw_.status());
    }
  }

  /// Dropping a copy, only for commit to make it again, would gain nothing and never end.
  bool is_needed_copy(Value from, Value to) const {
    const bool computes = rw_.is_staged(home(to)) && home(to).producer();
    return !computes && (from.producer().is("aten.clone") || from.producer().is("aten.lift_fresh_copy"));
  }

  /// A copy of `value`, with the strides of `model` if those are dense.
  Value copy_like(Value model, Value value) {
    const std::optional<Dims> order = dense_order(model.meta());
    if (!model.meta().layout) return rw_("aten.clone", {value});
    if (!order || is_contiguous(model.meta())) return rw_.contiguous_copy(value);
    const Dims outermost_first(order->rbegin(), order->rend());
    Dims back(order->size());
    for (std::size_t i = 0; i < back.size(); ++i) back[outermost_first[i]] = static_cast<std::int64_t>(i);
    return rw_.permute(rw_.contiguous_copy(rw_.permute(value, outermost_first)), back);
  }

  /// The existing value, or the new tensor or constant, whose storage a value may share.
  Value home(Value value) const {
    while (rw_.is_staged(value) && value.base()) value = value.base();
    return value;
  }

  std::uint32_t claim_key(Value value) const { return storage_.storage_of(home(value)).index; }

  void count_claims() {
    claims_.clear();
    for (const Replacement& replacement : replacements_) ++claims_[claim_key(replacement.to)];
    // Autograd may save an operand, and would then object to a write.
    for (std::size_t n = 0; contract_.mode == Mode::training && n < rw_.staged_.size(); ++n) {
      if (rw_.staged_[n].op().family == OpFamily::view) continue;
      for (const Value operand : rw_.staged_[n].operands()) ++claims_[claim_key(operand)];
    }
  }

  /// Whether the value is a computed tensor or a plain view of all of one. Autograd forbids writing the pieces of a
  /// split.
  static bool is_whole(Value value) {
    for (int depth = 0; depth < max_view_depth && value.base(); ++depth) {
      if (value.producer().op().returns_list || value.meta().numel() != value.base().meta().numel()) return false;
      value = value.base();
    }
    return value.producer() && value.aliasing() == Aliasing::fresh;
  }

  static bool view_one_tensor(Value a, Value b) {
    const auto step = [](Value value) { return value.aliasing() == Aliasing::view ? value.base() : Value(); };
    Values chain;
    for (; a && std::ssize(chain) < max_view_depth; a = step(a)) chain.push_back(a);
    for (int depth = 0; b && depth < max_view_depth; ++depth, b = step(b)) {
      if (std::ranges::find(chain, b) != chain.end()) return true;
    }
    return false;
  }

  /// The users of `from` leave one storage and join another. Neither step may be seen by a writer or by the caller.
  Status check_sharing(const Replacement& replacement) const {
    const auto& [from, to] = replacement;
    if (!from.is_tensor() || from.use_count() == 0 || view_one_tensor(from, to)) return {};
    const StorageAnalysis::Facts& old = storage_.facts(from);
    const Node writer = storage_.first_writer(from, from.producer().next());
    const bool free_outputs = contract_.free_outputs && !in_subgraph_;
    const bool seen = old.returned && !free_outputs;

    const bool was_shared = from.aliasing() != Aliasing::fresh;
    const bool is_private = is_whole(to) && claims_.at(claim_key(to)) == 1;
    const Value target = home(to);
    if (!was_shared && is_private && rw_.is_staged(target)) return {};
    if (writer) return unsupported("its storage would change, and {} writes it", describe(writer));
    if (old.addressed) return unsupported("its storage would change, and is addressed directly");
    if (was_shared && seen) return unsupported("its storage would change, and the caller sees it");

    const StorageAnalysis::Facts& joined = storage_.facts(target);
    if (const Node other = storage_.first_writer(target, plan_.point)) {
      return unsupported("it would share storage that {} writes", describe(other));
    }
    if (old.returned && (joined.external || target.input()))
      return unsupported("an output would share an input's storage");
    const bool may_be_saved = contract_.mode == Mode::training && !rw_.is_staged(target);
    if (seen && (!is_private || joined.returned || may_be_saved))
      return unsupported("an output would share its storage");
    return {};
  }

  Rewrite& rw_;
  std::vector<Replacement>& replacements_;
  const StorageAnalysis& storage_;
  const Contract& contract_;
  bool in_subgraph_;
  /// How many replacements would lie in each storage.
  std::unordered_map<std::uint32_t, std::size_t> claims_;
  CommitPlan plan_;
};

}  // namespace weft::inline v1::detail
