// The part of commit that checks the effects of a replacement whose strides or offset differ from the old value's.
//
// A changed layout propagates through views, whose types are then updated. Any other user must give its results the
// same strides as before. So a change does not spread along a chain of computations, which keeps a commit local. The
// exception is the stride of a dimension of size 1. No caller is promised that stride, but ATen reads it to tell
// whether a tensor is channels-last, so a change of it is followed through any user.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/analysis/ordered_nodes.hpp"
#include "weft/detail/ir/inference.hpp"
#include "weft/ir/verify.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// Propagates the new layouts of some replacements to their users, without changing the graph.
class LayoutChanges {
 public:
  /// The reason why a replacement must not change the layout. `replacement` is an index into the list of replacements.
  struct Conflict {
    std::size_t replacement;
    std::string reason;
  };

  /// A replaced or downstream value that gets a new layout.
  struct Change {
    Value value;
    Type type;
    std::size_t cause;  ///< The index of the replacement that causes the change.
  };

  LayoutChanges(const std::vector<Replacement>& replacements, LayoutAssumptions assumptions)
      : assumptions_(assumptions) {
    for (const Replacement& replacement : replacements) replaced_.insert(replacement.from.id().index);
    for (std::size_t i = 0; i < replacements.size(); ++i) {
      budget_ += 64 + 8 * replacements[i].from.use_count();
      change(replacements[i].from, replacements[i].to.type(), i);
    }
    // Users are visited in graph order, so that a user of several changed values is checked once, with all the changes.
    while (!pending_.empty()) {
      const auto next = pending_.extract(pending_.begin());
      check_user(next.key(), next.mapped());
    }
  }

  /// The reasons against the new layouts, or an empty list if they are all legal. A replacement may appear several
  /// times.
  const std::vector<Conflict>& conflicts() const { return conflicts_; }

  /// The downstream values whose layouts change, each with its new type.
  const std::vector<std::pair<Value, Type>>& retyped() const { return retyped_; }

  /// The type that `value` will have once the replacements are made.
  const Type& type_of(Value value) const {
    const auto found = changes_.find(value.id().index);
    return found == changes_.end() ? value.type() : found->second.type;
  }

  /// All changes of layout, in the order of the values' ids.
  std::vector<Change> changes() const {
    std::vector<Change> all;
    all.reserve(changes_.size());
    for (const auto& [id, change] : changes_) all.push_back(change);
    std::ranges::sort(all, {}, [](const Change& change) { return change.value.id().index; });
    return all;
  }

 private:
  /// Records that `value` gets `type` because of the replacement with the index `cause`. Each use of the value is
  /// either checked at once, or queued to be inferred again.
  void change(Value value, const Type& type, std::size_t cause) {
    if (!value.is_tensor() || !value.meta().layout || value.meta().layout == type.tensor()->layout) return;
    changes_.emplace(value.id().index, Change{value, type, cause});
    if (!replaced_.contains(value.id().index)) retyped_.emplace_back(value, type);
    const bool strides_stay = same_strides(value.meta(), *type.tensor());
    const bool offset_stays = type.tensor()->layout && type.tensor()->layout->offset == value.meta().layout->offset;
    const bool only_offset = type.tensor()->layout && type.tensor()->layout->strides == value.meta().layout->strides;
    if (!spend(value.use_count())) return reject(cause, "too many views depend on its layout");

    for (const Use& use : value.uses()) {
      if (!use.user) {
        const bool is_seen = !assumptions_.free_outputs &&
                             (!assumptions_.observed_outputs || (*assumptions_.observed_outputs)[use.index]);
        if (!strides_stay && is_seen) reject(cause, "the strides of an output would change");
      } else if (use.user.layout_use() >= LayoutUse::opaque) {
        if (!strides_stay || !offset_stays) reject(cause, describe(use.user) + " may depend on its layout");
      } else if (!offset_stays && !assumptions_.free_scatter_offsets && use.index == 0 &&
                 copies_the_storage(use.user)) {
        reject(cause, describe(use.user) + " would give its result a different storage offset");
      } else if (use.user.layout_use() == LayoutUse::inferred && (!only_offset || makes_views(use.user))) {
        pending_[use.user].push_back(cause);
      }
    }
  }

  static bool makes_views(Node user) {
    return user.result_count() > 1 || (user.result_count() == 1 && user.result().base());
  }

  void check_user(Node user, const std::vector<std::size_t>& causes) {
    if (spend(user.operand_count() + user.result_count()) && keeps_results(user, causes[0])) return;
    for (const std::size_t cause : causes) reject(cause, describe(user) + " depends on its layout");
  }

  /// Infers `user` again with the new operand types, and returns whether the results are still acceptable. A result
  /// that views a changed operand may change its layout, and that change is propagated in turn.
  bool keeps_results(Node user, std::size_t cause) {
    std::vector<Arg> args = user.args();
    const Result<Inferred> inferred =
        infer_again(user, args, [&](Value value) -> const Type& { return type_of(value); });
    if (!inferred || inferred->results.size() != user.result_count()) return false;
    for (std::size_t i = 0; i < user.result_count(); ++i) {
      const Value result = user.result(i);
      const Inferred::Item& now = inferred->results[i];
      if (!result.is_tensor() || now.varies || replaced_.contains(result.id().index)) continue;
      if (now.aliasing != result.aliasing() || now.aliasing == Aliasing::maybe_view) return false;
      if (!result.meta().layout) continue;
      TensorMeta meta = result.meta();
      meta.layout = now.type.tensor()->layout;
      const auto base = now.base ? changes_.find(now.base.id().index) : changes_.end();
      if (base == changes_.end() ? !same_strides(result.meta(), meta) : !meta.layout) return false;
      change(result, meta, base == changes_.end() ? cause : base->second.cause);
    }
    return true;
  }

  /// Takes `work` from the budget, or returns false if too little is left.
  bool spend(std::size_t work) {
    const bool affordable = work <= budget_;
    if (affordable) budget_ -= work;
    return affordable;
  }

  void reject(std::size_t cause, std::string reason) { conflicts_.push_back({cause, std::move(reason)}); }

  LayoutAssumptions assumptions_;
  /// The work that is left. When it runs out, the layout is rejected and commit makes a copy instead, so that no chain
  /// of views makes a pass quadratic.
  std::size_t budget_ = 1024;
  std::unordered_set<std::uint32_t> replaced_;
  /// For each queued user, the indices of the replacements that changed its operands.
  std::map<Node, std::vector<std::size_t>, InGraphOrder> pending_;
  std::unordered_map<std::uint32_t, Change> changes_;
  std::vector<std::pair<Value, Type>> retyped_;
  std::vector<Conflict> conflicts_;
};

}  // namespace weft::inline v1::detail
