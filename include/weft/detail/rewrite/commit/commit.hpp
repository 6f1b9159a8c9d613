// Decides whether a staged rewrite keeps the contract, and stages the copies that the rewrite needs in order to keep
// it. Nothing here changes the graph: the outcome is a `CommitPlan`, which `Rewriter` applies.
#pragma once

#include "weft/detail/analysis/gradient_routes.hpp"
#include "weft/detail/analysis/module_state.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/commit/layout_changes.hpp"
#include "weft/detail/rewrite/commit/legality.hpp"
#include "weft/detail/rewrite/commit/moved_reads.hpp"
#include "weft/detail/rewrite/commit/sharing.hpp"
#include "weft/detail/rewrite/unused_nodes.hpp"

namespace weft::inline v1::detail {

/// Everything that `Rewriter` needs to apply a rewrite that has passed the checks.
struct CommitPlan {
  Edit edit;
  /// The added nodes go before this node, or at the end of the graph if it is null.
  Node point;
  /// The constants that the rule made, whether or not the new nodes use them.
  Values constants;
  /// The existing views whose layouts change, each with its new type.
  std::vector<std::pair<Value, Type>> retyped;
  /// The gradient routes that change. Empty outside training.
  GradientRoutes::Changes routes;
  /// The node that an in-place rewrite replaces, or null. The added nodes take over all its effects, so it is erased
  /// even if it has effects.
  Node superseded;
};

/// Checks one staged rewrite.
class Commit {
 public:
  explicit Commit(Rewrite& rewrite)
      : rw_(rewrite), replacements_(rewrite.replacements_), storage_(rewrite.storage()), legality_(rewrite) {}

  /// Runs all checks, and returns the plan. An error is the reason to decline the rewrite.
  Result<CommitPlan> plan() && {
    WEFT_TRY(check_replacements());
    WEFT_TRY(legality_.legalize());
    WEFT_TRY(collect_constants());
    WEFT_TRY(check_new_nodes());
    WEFT_TRY(choose_point(find_leaves(false)));
    // The copies that are added below read only the replacements, so they add no leaves.
    const Values data_leaves = find_leaves(true);
    WEFT_TRY(check_moved_reads(rw_.graph(), storage_, data_leaves, replacements_, plan_.point));
    if (rw_.contract().mode == Mode::training) {
      WEFT_TRY(check_saved_operands());
      WEFT_TRY(check_detached_views());
    }
    WEFT_TRY(check_module_conversion());
    WEFT_TRY(add_copies());
    WEFT_TRY(keep_objects_apart());
    if (rw_.analyses_.routes) WEFT_TRY(check_gradients_stay_apart(*rw_.analyses_.routes));
    return finish(nodes_left_unused(replacements_, data_leaves));
  }

  /// Plans a rewrite whose new nodes take the place of `node`, and may write existing values. `InPlaceRewriter` has
  /// already checked the writes and the aliasing, so those checks are skipped. No copy is added.
  Result<CommitPlan> plan_in_place(Node node, LayoutAssumptions assumptions) && {
    WEFT_TRY(rw_.status());
    if (replacements_.size() != node.result_count()) return unsupported("not all results are replaced");
    WEFT_TRY(check_replacements());
    WEFT_TRY(legality_.legalize());
    WEFT_TRY(collect_constants());
    const LayoutChanges layouts(replacements_, assumptions);
    if (const auto conflicts = conflicts_of(layouts); !conflicts.empty()) return unsupported("{}", conflicts[0].reason);
    plan_.point = plan_.superseded = node;
    plan_.retyped = layouts.retyped();
    return finish(nodes_left_unused(replacements_, find_leaves(true), node));
  }

 private:
  Result<CommitPlan> finish(std::vector<Node> removed) {
    plan_.edit = {rw_.staged_, replacements_, std::move(removed)};
    plan_.edit.folded = rw_.folded_;
    WEFT_TRY(legality_.check_staged());
    WEFT_TRY(legality_.check_progress(plan_.edit));
    return std::move(plan_);
  }

  std::vector<LayoutChanges::Conflict> conflicts_of(const LayoutChanges& layouts) const {
    return layouts.conflicts().empty() ? legality_.conflicts(layouts) : layouts.conflicts();
  }

  /// Checks that the rule called `Rewrite::replace` correctly.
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

  /// Whether two types agree in everything except layout.
  static bool same_kind_of_value(const Type& a, const Type& b) {
    if (types_conflict(a, b)) return false;
    if (a.scalar()) return true;
    const auto surely_equal = [](Size x, Size y) { return surely(equal(x, y)); };
    return a.tensor()->device == b.tensor()->device &&
           std::ranges::equal(a.tensor()->sizes, b.tensor()->sizes, surely_equal);
  }

  Status collect_constants() {
    for (std::size_t id = rw_.start_.values; id < rw_.graph().checkpoint().values; ++id) {
      if (const Value value = rw_.graph()[ValueId(id)]; value.input()) plan_.constants.push_back(value);
    }
    return rw_.in_subgraph_ && !plan_.constants.empty() ? unsupported("a subgraph cannot hold constants") : Status();
  }

  /// Checks that the new nodes have no effect on the existing graph, and that their aliasing is known.
  Status check_new_nodes() const {
    for (const Node node : rw_.staged_) {
      if (node.effects().ordered) return unsupported("a new {} would have effects", node.op().name);
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        const Value written = node.access(i) == Access::write ? storage_root(node.operand(i)) : Value();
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

  /// Returns the existing values that the new nodes use, or that are themselves replacements. With `data_only`, a use
  /// that reads only metadata does not count.
  Values find_leaves(bool data_only) const {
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

  /// Chooses where the new nodes go: right after the last replaced node, or right before the first use of a replaced
  /// value if that comes sooner. Returns an error if one of the `leaves` is not defined at that point.
  Status choose_point(const Values& leaves) {
    Node last = replacements_[0].from.producer();
    for (const Replacement& replacement : replacements_) {
      if (last.is_before(replacement.from.producer())) last = replacement.from.producer();
    }
    Node& point = plan_.point = last.next();
    for (const Replacement& replacement : replacements_) {
      replacement.from.for_each_use([&](const Use& use) {
        if (use.user && (!point || use.user.is_before(point))) point = use.user;
      });
    }
    for (const Value leaf : leaves) {
      const Node producer = leaf.producer();
      if (!leaf.is_defined() || (producer && point && !producer.is_before(point))) {
        return unsupported("{} is not defined where the new nodes would go", describe(leaf));
      }
    }
    return {};
  }

  /// Checks that no operand of a new node is written later. Autograd may save such an operand, and fails if a saved
  /// tensor is written before the backward pass.
  Status check_saved_operands() const {
    for (const Node node : rw_.staged_) {
      for (std::size_t i = 0; may_save_operands(node) && i < node.operand_count(); ++i) {
        const Value read = storage_root(node.operand(i));
        if (storage_.first_writer(read, plan_.point) || storage_.facts(read).written_back) {
          return unsupported("the gradient of a new {} may need {}, which is written later", node.op().name,
                             describe(read));
        }
      }
    }
    return {};
  }

  /// Checks that no detached view of written storage is replaced. Each detached view has its own history in autograd,
  /// so `a.mul_(w)` changes the elements of every alias of `a`, but leads the gradient to `w` from `a` alone.
  Status check_detached_views() const {
    for (const auto& [from, to] : replacements_) {
      const OpDef& op = from.producer().op();
      if (op.family == OpFamily::view && !op.differentiable && storage_.is_written(from))
        return unsupported("{} is detached and its storage is written, so it has gradients of its own", describe(from));
    }
    return {};
  }

  /// Checks that the rewrite does not give two inputs their gradients in the same memory.
  Status check_gradients_stay_apart(const GradientRoutes& routes) {
    for (const Node node : rw_.staged_) {
      if (routes.shares(node)) return GradientRoutes::sharing_error(node);
    }
    for (const auto& [from, to] : replacements_) WEFT_TRY(routes.follow(from, to, plan_.routes));
    return {};
  }

  /// Checks that each replacement would get the same dtype as the old value if the module were converted with `.to()`.
  ///
  /// One difference is allowed: a value that a plain tensor would promote after `.half()` may be replaced by a value
  /// that simply takes the module's dtype. That happens when a fold absorbs a plain tensor that was added to the result
  /// of a layer.
  Status check_module_conversion() {
    ModuleState& state = rw_.analyses_.module_state();
    if (!state.can_change_dtype()) return {};
    for (const Node node : rw_.staged_) state.add_node(node);
    for (const auto& [from, to] : replacements_) {
      // A fused op, which may be a host's, converts as the calls that it lowers to do. The analysis cannot see those.
      // And a target that cannot run one of the other ops is not PyTorch, so it has no module to convert.
      if (from.producer().op().is_fused() || !rw_.policy_.is_legal(from.producer())) continue;
      // A layer of experts ends in a cast to the dtype of its input, which an export has recorded as a fixed dtype.
      if (is_routed(to.producer())) continue;
      const ModuleConversion before = state.conversion(from), after = state.conversion(to);
      // If the old value keeps its dtype, `Rewriter` will mark the new constants to keep theirs too.
      if (before.dtype == DTypeConversion::stays && !plan_.constants.empty()) continue;
      const bool keeps_dtype = before.dtype == after.dtype ||
                               (before.dtype == DTypeConversion::widens && after.dtype == DTypeConversion::follows);
      if (!keeps_dtype)
        return unsupported("{} would get another dtype once the module is moved with .to()", describe(from));
      // `x.type_as(weight)` lets a caller keep passing `x` with the old dtype or device after the module is converted,
      // so the replacement must still take its dtype and device from a weight.
      if (from.producer().has_role(OpRole::cast_like) &&
          (before.has_weight > after.has_weight || before.follows_device > after.follows_device))
        return unsupported("the cast {} is needed once the module is moved with .to()", describe(from));
    }
    return {};
  }

  /// Whether replacing `from` with `to` would merge two tensor objects that a caller, or an `OutputKind::kept` output,
  /// needs to be distinct. `is_reused` means that this rewrite already uses the object of `to` for another replacement.
  bool would_be_one_object(Value from, Value to, bool is_reused) const {
    if (storage_.is_output(from, OutputKind::kept)) return is_reused || !rw_.is_staged(to) || to.input();
    const Value object = object_of(to);
    if (!from.is_tensor() || !storage_.facts(from).returned || object == object_of(from)) return false;
    if (!is_reused && rw_.is_staged(object)) return false;
    constexpr std::size_t budget = 256;
    if (!may_be_returned_itself(from, budget + from.use_count())) return false;
    const bool is_unknown = object.aliasing() == Aliasing::anything || may_be_its_base(object);
    if (object.input() || is_unknown) return true;
    return !rw_.has_free_outputs() && (is_reused || may_be_returned_itself(object, budget));
  }

  /// Wraps a replacement in an `alias` where that is needed for a returned value to remain a distinct tensor object, or
  /// for an `OutputKind::kept` output to remain the result of its own node. Declines if the old node was already no
  /// more than such an alias.
  Status keep_objects_apart() {
    std::unordered_set<std::uint32_t> used_objects;
    for (auto& [from, to] : replacements_) {
      if (!storage_.facts(from).returned && !storage_.is_output(from, OutputKind::kept)) continue;
      if (!would_be_one_object(from, to, !used_objects.insert(object_of(to).id().index).second)) continue;
      const Node old = from.producer();
      if (!from.is_tensor() || old.has_role(OpRole::alias) || (from.base() == to && old.result_count() == 1))
        return unsupported("{} must stay a separate tensor object, because the caller sees it", describe(from));
      to = rw_.alias(to);
    }
    return rw_.status();
  }

  /// Copies each replacement whose new aliasing or layout could be observed, until no such replacement is left.
  /// Declines if a replacement is still illegal after it has been copied.
  Status add_copies() {
    std::vector<bool> copied(replacements_.size());
    while (true) {
      const Sharing sharing(rw_, replacements_, rw_.staged_, plan_.point);
      const LayoutChanges layouts(replacements_, {rw_.has_free_outputs()});
      std::vector<LayoutChanges::Conflict> conflicts = conflicts_of(layouts);
      for (std::size_t i = 0; i < replacements_.size(); ++i) {
        if (const Status kept = sharing.check(replacements_[i]); !kept) conflicts.push_back({i, kept.error().message});
      }
      if (conflicts.empty()) {
        plan_.retyped = layouts.retyped();
        return {};
      }
      const std::vector<bool> copied_before = copied;
      for (const auto& [i, reason] : conflicts) {
        auto& [from, to] = replacements_[i];
        if (copied_before[i] || is_needed_copy(from, to))
          return unsupported("{} cannot be replaced: {}", describe(from), reason);
        if (!copied[i]) to = copy_like(rw_, from, to);
        copied[i] = true;
      }
      WEFT_TRY(rw_.status());
    }
  }

  /// Whether `from` is a copy that the rule merely removes. If commit inserted that copy again, the rewrite would gain
  /// nothing, and the rule would match again forever.
  bool is_needed_copy(Value from, Value to) const {
    const Value source = storage_root(to);
    const bool computes = rw_.is_staged(source) && source.producer();
    const Node old = from.producer();
    const bool only_copies = old.op().family == OpFamily::copy && !old.op().params.empty() &&
                             !old.op().params[0].list && old.operand(0) == to;
    return !computes && (only_copies || old.has_role(OpRole::clone));
  }

  Rewrite& rw_;
  std::vector<Replacement>& replacements_;
  const StorageAnalysis& storage_;
  Legality legality_;
  CommitPlan plan_;
};

}  // namespace weft::inline v1::detail
