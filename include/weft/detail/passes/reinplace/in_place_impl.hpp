// `InPlaceRewriter` decides whether a node's result may be computed in the memory of one of its operands, called the
// target.
//
// The target's old contents must be dead: no later node may read the elements that change, unless the whole target has
// been overwritten first. The caller can read a graph input after the call, so an input is a legal target only if a
// later write-back overwrites it. In addition, no other node may write the target while the result is live.
//
// Nodes must be checked in graph order. Each update that is made in place merges the result's storage with the
// target's, so later checks see the accesses of both.
#pragma once

#include "weft/detail/passes/reinplace/accesses.hpp"
#include "weft/detail/passes/reinplace/writable.hpp"
#include "weft/detail/rewrite/commit/layout_changes.hpp"
#include "weft/passes/helpers/reshaping.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1 {
namespace detail {

/// Returns what may be assumed when the results of `updates` take on the layouts of their targets.
inline LayoutAssumptions in_place_assumptions(const Rewriter& rewriter, const Liveness& liveness,
                                              const std::vector<InPlaceUpdate>& updates) {
  const auto is_addressed = [&](const InPlaceUpdate& update) { return liveness.usage(update.result).addressed; };
  return {rewriter.contract().free_outputs && !rewriter.is_subgraph(), &liveness.observed_outputs(),
          !updates.empty() && std::ranges::none_of(updates, is_addressed)};
}

/// Checks one update against the later uses of its result and of its target. The target must be writable.
class UpdateCheck {
 public:
  UpdateCheck(const Rewriter& rewriter, AccessTracker& accesses, Node node, const InPlaceUpdate& update)
      : rewriter_(rewriter),
        storage_(rewriter.storage()),
        liveness_(accesses.liveness()),
        accesses_(accesses),
        node_(node),
        update_(update),
        now_(liveness_.point_of(node)),
        target_(node.operand(update.operand)),
        origin_(rewriter.graph()[storage_.origin_of(target_)]),
        result_usage_(liveness_.usage(update.result)),
        pending_(accesses.of_origin(target_, now_)),
        layouts_({{update.result, target_}}, in_place_assumptions(rewriter, liveness_, {update})) {}

  /// Returns the conditions under which the update is legal, or an error that names what forces a copy.
  Result<InPlaceConditions> run() {
    if (const auto& conflicts = layouts_.conflicts(); !conflicts.empty())
      return unsupported("{} has different strides or a different offset than the result, and {}", describe(target_),
                         conflicts[0].reason);
    WEFT_TRY(check_storage());
    WEFT_TRY(find_overwrite());
    WEFT_TRY(check_accesses());
    return conditions_;
  }

 private:
  /// Returns the type and layout that `value`, which is the result or a view of it, would have after the update.
  const TensorMeta& meta_after_update(Value value) const {
    return value == update_.result ? target_.meta() : *layouts_.type_of(value).tensor();
  }

  /// Whether autograd may track the origin. Only the dtype can rule that out, because any later write may give the
  /// origin a gradient, and `detach` hides no write from autograd.
  bool may_be_tracked() const { return may_have_gradient(origin_.dtype()); }

  /// Checks the consequences of merging the result's storage with the target's, whichever bytes are written.
  Status check_storage() const {
    if (pending_.last_alias_use() >= now_) {
      return unsupported("{} may read {} through the result of an op that may be a view",
                         liveness_.describe_point(pending_.last_alias_use()), describe(origin_));
    }
    const Node producer = origin_.producer();
    if (producer && producer.op().family == OpFamily::region && may_be_tracked())
      return unsupported("autograd may forbid writing the result of {}", describe(producer));
    const bool is_whole = is_dense(origin_.meta()) && same_elements(origin_.meta(), target_.meta());
    // The offset that the graph records for the result of a scatter need not be the true offset.
    const bool offset_is_true =
        !producer || !copies_the_storage(producer) || copies_the_storage(node_) || !node_.op().is_known();
    if (result_usage_.addressed && !(is_whole && offset_is_true))
      return unsupported(
          "an op such as as_strided indexes the result's storage, and the storage of {} is laid out differently",
          describe(target_));
    return check_outputs();
  }

  /// Checks that the caller could not see the merged storage in the outputs.
  Status check_outputs() const {
    if (result_usage_.last_use >= liveness_.write_back_point() && pending_.all().last() == liveness_.end()) {
      // The returned target would become the source of a mutation output, and the caller would then receive that
      // output's input instead.
      for (const Use& use : update_.result.uses()) {
        const Value input = use.user ? Value() : rewriter_.graph().output(use.index).target;
        if (input && storage_.origin_of(input) != origin_.id())
          return unsupported("the result is written back to {}, and {} is returned", describe(input),
                             describe(origin_));
      }
    }
    if (result_usage_.last_use != liveness_.end()) return {};
    if (origin_.input())
      return unsupported("the result is returned, and would share the storage of {}", describe(origin_));
    if (pending_.all().last() >= liveness_.write_back_point())
      return unsupported("the result is returned, and would share its storage with another output");
    if (origin_.meta().numel() != target_.meta().numel())
      return unsupported("the result is returned, and would keep all of {} alive", describe(origin_));
    if (rewriter_.is_subgraph() && may_be_autograd_view(target_))
      return unsupported("the subgraph might return a view, and autograd forbids writing such a view");
    return {};
  }

  /// Whether `outer` includes all of the target's elements. The target's bases are tried too, because `contains` may be
  /// unable to show that a tensor with gaps includes its own views.
  static bool encloses(const TensorMeta& outer, Value target) {
    for (std::size_t i = 0; i < max_view_steps; ++i, target = target.base()) {
      if (contains(outer, target.meta())) return true;
      if (target.aliasing() != Aliasing::view || target.producer().layout_use() >= LayoutUse::opaque) break;
    }
    return false;
  }

  /// Looks for a later copy that replaces all of the target, and records it in `overwrite_`. A graph input must have
  /// such an overwrite. The result must be dead before the overwrite, or else be exactly what the overwrite copies.
  Status find_overwrite() {
    const MemoryAccess* found = pending_.find_overwrite([&](const MemoryAccess& access) {
      const Value destination = access.tensor(liveness_);
      // A copy through `detach` does not count. Its destination may be a leaf that requires grad, which autograd would
      // not let the update write.
      return !accesses_.is_detached(destination) && encloses(destination.meta(), target_);
    });
    if (origin_.input() && !(found && result_usage_.feeds_write_back))
      return unsupported("{} is a graph input, and the result is not written back to it", describe(origin_));
    if (!found) return {};
    overwrite_ = *found;
    conditions_.is_overwritten = true;
    if (result_usage_.last_use < found->point) return {};
    const Value source = found->source(liveness_);
    const bool copies_the_result = storage_.origin_of(source) == update_.result.id() &&
                                   same_elements(meta_after_update(source), found->tensor(liveness_).meta());
    if (copies_the_result && result_usage_.last_write < found->point) return {};
    return unsupported("{} overwrites {} while {} still needs the result", liveness_.describe_point(found->point),
                       describe(origin_), liveness_.describe_point(result_usage_.last_use));
  }

  /// Whether the later scatter `node` could still run in place after the update. The scatter takes priority, because it
  /// would make the larger copy. At the scatter, the update's result must either be dead, or lie exactly where the
  /// scatter would put it, perhaps by way of other scatters.
  bool scatter_stays_legal(Node node) const {
    std::optional<Scatter> scatter = scatter_of(node, storage_);
    for (std::size_t i = 0; i < max_view_steps && scatter; ++i) {
      const ValueId origin = storage_.origin_of(scatter->source);
      if (origin == update_.result.id()) return same_elements(meta_after_update(scatter->source), scatter->region);
      scatter = scatter_of(rewriter_.graph()[origin].producer(), storage_);
    }
    return result_usage_.last_use <= liveness_.point_of(node);
  }

  /// Whether the access is a scatter's read of its base, and that scatter or a following scatter replaces `region`
  /// before anything reads it. Such an access does not need the old contents of `region`.
  bool is_replaced_unread(const MemoryAccess& access, const TensorMeta& region) {
    constexpr std::size_t max_scatters = 64;
    Node node = liveness_.node_at(access.point);
    Value base = access.tensor(liveness_);
    for (std::size_t i = 0; i < max_scatters; ++i) {
      const std::optional<Scatter> scatter = scatter_of(node, storage_);
      if (!scatter || scatter->base != base || (i == 0 && scatter->base_operand != access.index)) break;
      // If the base overlaps itself, the scatter may read the replaced bytes through other elements.
      if (!is_free_of_overlap(base)) break;
      const bool replaces_target = encloses(scatter->region, target_);
      conditions_.is_overwritten |= replaces_target;
      if (replaces_target || contains(scatter->region, region)) return scatter_stays_legal(node);
      if (node.result().meta().layout != base.meta().layout) break;
      base = node.result();
      node = sole_user(base);
    }
    return false;
  }

  bool may_overlap(const MemoryAccess& access, const TensorMeta& region) const {
    return access.is_unbounded || !are_disjoint(access.tensor(liveness_).meta(), region);
  }

  /// Records an operand of the node itself that would have to be copied. Fails if there are too many such operands.
  Status note_overlapping(const MemoryAccess& access) {
    if (access.index != update_.operand && std::ranges::count(conditions_.overlapping, access.index) == 0)
      conditions_.overlapping.push_back(access.index);
    return conditions_.overlapping.size() < 64 ? Status()
                                               : unsupported("too many operands overlap {}", describe(target_));
  }

  bool is_the_overwrite(const MemoryAccess& access) const {
    return overwrite_ && access.point == overwrite_->point && access.index == overwrite_->index &&
           access.kind == MemoryAccess::Kind::overwrite;
  }

  /// Checks one pending write. No other node may write the target while the result is live. If the result is split into
  /// pieces, a write to any part of the storage conflicts, because autograd forbids using a piece after a write.
  Status check_write(const MemoryAccess& write) {
    const bool is_own = write.point == now_;
    if (is_the_overwrite(write) || !(may_overlap(write, target_.meta()) || (result_usage_.has_pieces && !is_own)))
      return {};
    if (is_own) return note_overlapping(write);
    return unsupported("{} writes {} while {} still needs the result", liveness_.describe_point(write.point),
                       describe(write.tensor(liveness_)), liveness_.describe_point(result_usage_.last_use));
  }

  /// Checks that one pending access does not need the old contents of `region`.
  Status check_read(const MemoryAccess& access, const TensorMeta& region) {
    if (is_the_overwrite(access) || !may_overlap(access, region)) return {};
    if (access.point == now_) return note_overlapping(access);
    if (is_replaced_unread(access, region)) return {};
    return unsupported("{} reads the old contents of {}", liveness_.describe_point(access.point),
                       describe(access.tensor(liveness_)));
  }

  /// Returns the parts of the target that would change. If a later node writes the result, that node would write the
  /// target too, so the whole target counts.
  std::span<const TensorMeta> changed_regions() const {
    if (result_usage_.last_write == 0 && update_.is_no_op) return {};
    if (result_usage_.last_write == 0 && !update_.regions.empty()) return update_.regions;
    return {&target_.meta(), 1};
  }

  /// Checks the pending writes, reads and uses of pieces of the target's origin.
  Status check_accesses() {
    WEFT_TRY(pending_.writes().for_each(result_usage_.has_pieces ? nullptr : &target_.meta(),
                                        std::max(result_usage_.last_use, now_),
                                        [&](const MemoryAccess& write) { return check_write(write); }));
    for (const TensorMeta& region : changed_regions()) {
      WEFT_TRY(pending_.all().for_each(&region, overwrite_ ? overwrite_->point : liveness_.end(),
                                       [&](const MemoryAccess& access) { return check_read(access, region); }));
    }
    const ProgramPoint until = overwrite_ ? std::max(overwrite_->point, result_usage_.last_use) : liveness_.end();
    const ProgramPoint piece_use = pending_.next_piece_use();
    if (piece_use == 0 || piece_use > until || !may_be_tracked()) return {};
    return unsupported("{} uses a piece of a split of {}, which autograd forbids after a write",
                       liveness_.describe_point(piece_use), describe(origin_));
  }

  const Rewriter& rewriter_;
  const StorageAnalysis& storage_;
  const Liveness& liveness_;
  const AccessTracker& accesses_;
  Node node_;
  const InPlaceUpdate& update_;
  ProgramPoint now_;
  Value target_, origin_;
  const Liveness::Usage& result_usage_;
  OriginAccesses& pending_;
  LayoutChanges layouts_;
  /// The first later `copy_` or mutation output that replaces all of the target, if one was found.
  std::optional<MemoryAccess> overwrite_;
  InPlaceConditions conditions_;
};

}  // namespace detail

namespace pass_helpers {

WEFT_INLINE InPlaceRewriter::InPlaceRewriter(Rewriter& rewriter)
    : rewriter_(rewriter), accesses_(std::make_unique<detail::AccessTracker>(rewriter.graph(), rewriter.storage())) {}

WEFT_INLINE InPlaceRewriter::~InPlaceRewriter() {}

WEFT_INLINE Result<InPlaceConditions> InPlaceRewriter::check(Node node, const InPlaceUpdate& update) {
  if (!update.decline_reason.empty()) return unsupported("{}", update.decline_reason);
  WEFT_TRY(detail::check_writable(rewriter_.graph(), rewriter_.storage(), node.operand(update.operand), update.result));
  return detail::UpdateCheck(rewriter_, *accesses_, node, update).run();
}

WEFT_INLINE Status InPlaceRewriter::attempt(Node node, const std::vector<InPlaceUpdate>& updates,
                                            FunctionRef<void(Rewrite&)> rule) {
  const detail::Liveness& liveness = accesses_->liveness();
  std::vector<std::vector<detail::MemoryAccess>> result_accesses;
  result_accesses.reserve(updates.size());
  for (const InPlaceUpdate& update : updates) result_accesses.push_back(accesses_->collect(update.result));
  const detail::ProgramPoint now = liveness.point_of(node);
  WEFT_TRY(rewriter_.attempt_in_place(node, detail::in_place_assumptions(rewriter_, liveness, updates), rule));
  // The accesses of each result become accesses of its target.
  for (std::size_t i = 0; i < updates.size(); ++i) {
    detail::OriginAccesses& pending = accesses_->of_origin(updates[i].result, now + 1);
    for (const detail::MemoryAccess& access : result_accesses[i]) pending.add(access);
  }
  return {};
}

WEFT_INLINE Status InPlaceRewriter::attempt_on_copies(Node node, FunctionRef<void(Rewrite&)> rule) {
  return rewriter_.attempt_in_place(node, {}, rule);
}

WEFT_INLINE Value InPlaceRewriter::writable_view(Rewrite& rw, Value target) const {
  Value value = target;
  Values chain;
  for (; accesses_->is_from_piece(value); value = value.base()) {
    if (chain.size() == max_view_steps) rw.decline("too many views lie between a split and {}", describe(chain[0]));
    if (!rw.ok()) return {};
    chain.push_back(value);
  }
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    const Node node = view->producer();
    if (const std::optional<Piece> piece = is_piece(*view) ? rw.pieces().of(*view) : std::nullopt;
        piece && piece->start.is_constant()) {
      const std::int64_t start = piece->start.constant();
      value = node.has_role(OpRole::unbind) ? rw("aten.select.int", {value, piece->dim, start})
                                            : rw("aten.narrow", {value, piece->dim, start, rw.size(*view, piece->dim)});
    } else if (detail::is_pure_view(node) && !is_piece(*view) && node.operand(0) == view->base()) {
      value = rw(node.op().name, args_with_input(node, value));
    } else if (view->type() != view->base().type() || is_piece(*view)) {
      rw.decline("autograd forbids writing a piece of {}", describe(node));
    }
  }
  return value;
}

WEFT_INLINE bool InPlaceRewriter::feeds_write_back(Value value) const {
  return accesses_->liveness().usage(value).feeds_write_back;
}

WEFT_INLINE bool InPlaceRewriter::is_output(Value value) const {
  return accesses_->liveness().usage(value).last_use >= accesses_->liveness().write_back_point();
}

WEFT_INLINE bool InPlaceRewriter::is_addressed(Value value) const {
  return accesses_->liveness().usage(value).addressed;
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
