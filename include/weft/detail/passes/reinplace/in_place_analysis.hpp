// Decides whether a node's result may be computed in the memory of one of its operands, called the target.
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

namespace weft::inline v1::detail {

/// Returns a view of the same elements as `value` that uses `select` or `narrow` in place of each split, because
/// autograd forbids writing a piece of a split. Declines the rewrite if no such view can be built.
inline Value without_pieces(Rewrite& rw, const AccessTracker& accesses, Value value) {
  Values chain;
  for (; accesses.is_from_piece(value); value = value.base()) {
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
    } else if (is_pure_view(node) && !is_piece(*view) && node.operand(0) == view->base()) {
      value = rw(node.op().name, args_with_input(node, value));
    } else if (view->type() != view->base().type() || is_piece(*view)) {
      rw.decline("autograd forbids writing a piece of {}", describe(node));
    }
  }
  return value;
}

/// The legality checks and the state behind `InPlaceRewriter`.
class InPlaceAnalysis {
 public:
  explicit InPlaceAnalysis(Rewriter& rewriter)
      : rewriter_(rewriter),
        storage_(rewriter.storage()),
        liveness_(rewriter.graph(), storage_),
        accesses_(rewriter.graph(), storage_, liveness_) {}

  const Liveness& liveness() const { return liveness_; }
  const AccessTracker& accesses() const { return accesses_; }

  /// Returns the conditions under which the update is legal, or an error that names what forces a copy.
  Result<InPlaceConditions> check(Node node, const InPlaceUpdate& update) {
    const Value target = node.operand(update.operand);
    if (!update.decline_reason.empty()) return unsupported("{}", update.decline_reason);
    WEFT_TRY(check_writable(rewriter_.graph(), storage_, target, update.result));
    Query query{node,
                update,
                target,
                rewriter_.graph()[storage_.origin_of(target)],
                liveness_.usage(update.result),
                accesses_.of_origin(target, liveness_.point_of(node)),
                LayoutChanges({{update.result, target}}, assumptions({update}))};
    if (const auto& conflicts = query.layouts.conflicts(); !conflicts.empty())
      return unsupported("{} lies otherwise than the result, and {}", describe(target), conflicts[0].reason);
    WEFT_TRY(check_storage(query));
    WEFT_TRY(find_overwrite(query));
    WEFT_TRY(check_accesses(query));
    return query.conditions;
  }

  /// Lets `rule` replace `node`, and commits the rewrite. The rule must make the `accepted` updates in place, and no
  /// others. The accesses of each result then become accesses of its target.
  Status attempt(Node node, const std::vector<InPlaceUpdate>& accepted, FunctionRef<void(Rewrite&)> rule) {
    std::vector<std::vector<MemoryAccess>> result_accesses;
    result_accesses.reserve(accepted.size());
    for (const InPlaceUpdate& update : accepted) result_accesses.push_back(accesses_.collect(update.result));
    const ProgramPoint now = liveness_.point_of(node);
    WEFT_TRY(rewriter_.attempt_in_place(node, assumptions(accepted), rule));
    for (std::size_t i = 0; i < accepted.size(); ++i)
      accesses_.add(accesses_.of_origin(accepted[i].result, now + 1), result_accesses[i]);
    return {};
  }

 private:
  /// The state of one call of `check`.
  struct Query {
    Node node;
    const InPlaceUpdate& update;
    Value target, origin;
    const Liveness::Usage& result;
    OriginAccesses& pending;
    LayoutChanges layouts;
    /// The first later `copy_` or mutation output that replaces all of the target, if one was found.
    std::optional<MemoryAccess> overwrite{};
    InPlaceConditions conditions{};

    /// Returns the type and layout that `value`, which is the result or a view of it, would have after the update.
    const TensorMeta& meta_after_update(Value value) const {
      return value == update.result ? target.meta() : *layouts.type_of(value).tensor();
    }
  };

  LayoutAssumptions assumptions(const std::vector<InPlaceUpdate>& updates) const {
    const auto is_addressed = [&](const InPlaceUpdate& update) { return liveness_.usage(update.result).addressed; };
    return {rewriter_.contract().free_outputs && !rewriter_.is_subgraph(), &liveness_.observed_outputs(),
            !updates.empty() && std::ranges::none_of(updates, is_addressed)};
  }

  /// Whether autograd may track the origin. Only the dtype can rule that out, because any later write may give the
  /// origin a gradient, and `detach` hides no write from autograd.
  static bool may_be_tracked(Value origin) { return may_have_gradient(origin.dtype()); }

  /// Checks the consequences of merging the result's storage with the target's, whichever bytes are written.
  Status check_storage(const Query& q) const {
    const ProgramPoint now = liveness_.point_of(q.node);
    if (q.pending.last_alias_use() >= now) {
      return unsupported("{} may read {} through the result of an op that may be a view",
                         liveness_.describe_point(q.pending.last_alias_use()), describe(q.origin));
    }
    const Node producer = q.origin.producer();
    if (producer && producer.op().family == OpFamily::region && may_be_tracked(q.origin))
      return unsupported("autograd may forbid writing the result of {}", describe(producer));
    const bool is_whole = is_dense(q.origin.meta()) && same_elements(q.origin.meta(), q.target.meta());
    // The offset that the graph records for the result of a scatter need not be the true offset.
    const bool offset_is_true =
        !producer || !copies_the_storage(producer) || copies_the_storage(q.node) || !q.node.op().is_known();
    if (q.result.addressed && !(is_whole && offset_is_true))
      return unsupported("the result's storage is addressed directly, and that of {} differs", describe(q.target));
    return check_outputs(q);
  }

  /// Checks that the caller could not see the merged storage in the outputs.
  Status check_outputs(const Query& q) const {
    if (q.result.last_use >= liveness_.write_back_point() && q.pending.all().last() == liveness_.end()) {
      // The returned target would become the source of a mutation output, and the caller would then receive that
      // output's input instead.
      for (const Use& use : q.update.result.uses()) {
        const Value input = use.user ? Value() : rewriter_.graph().output(use.index).target;
        if (input && storage_.origin_of(input) != q.origin.id())
          return unsupported("the result is written back to {}, and {} is returned", describe(input),
                             describe(q.origin));
      }
    }
    if (q.result.last_use != liveness_.end()) return {};
    if (q.origin.input())
      return unsupported("the result is returned, and would share the storage of {}", describe(q.origin));
    if (q.pending.all().last() >= liveness_.write_back_point())
      return unsupported("the result is returned, and would share its storage with another output");
    if (q.origin.meta().numel() != q.target.meta().numel())
      return unsupported("the result is returned, and would keep all of {} alive", describe(q.origin));
    if (rewriter_.is_subgraph() && may_be_autograd_view(q.target))
      return unsupported("the subgraph might return a view, which autograd lets nothing write");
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

  /// Looks for a later copy that replaces all of the target, and records it in `q`. A graph input must have such an
  /// overwrite. The result must be dead before the overwrite, or else be exactly what the overwrite copies.
  Status find_overwrite(Query& q) const {
    const MemoryAccess* found = q.pending.find_overwrite([&](const MemoryAccess& access) {
      const Value destination = accesses_.operand_of(access);
      // A copy through `detach` does not count. Its destination may be a leaf that requires grad, which autograd would
      // not let the update write.
      return !accesses_.is_detached(destination) && encloses(destination.meta(), q.target);
    });
    if (q.origin.input() && !(found && q.result.feeds_write_back))
      return unsupported("{} outlives the call, and the result is not written back to it", describe(q.origin));
    if (!found) return {};
    q.overwrite = *found;
    q.conditions.is_overwritten = true;
    if (q.result.last_use < found->point) return {};
    const Value source = accesses_.source_of(*found);
    const bool copies_the_result = storage_.origin_of(source) == q.update.result.id() &&
                                   same_elements(q.meta_after_update(source), accesses_.operand_of(*found).meta());
    if (copies_the_result && q.result.last_write < found->point) return {};
    return unsupported("{} overwrites {} while {} still needs the result", liveness_.describe_point(found->point),
                       describe(q.origin), liveness_.describe_point(q.result.last_use));
  }

  /// Whether the later scatter `node` could still run in place after the update. The scatter takes priority, because it
  /// would make the larger copy. At the scatter, the update's result must either be dead, or lie exactly where the
  /// scatter would put it, perhaps by way of other scatters.
  bool scatter_stays_legal(const Query& q, Node node) const {
    std::optional<Scatter> scatter = scatter_of(node, storage_);
    for (std::size_t i = 0; i < max_view_steps && scatter; ++i) {
      const ValueId origin = storage_.origin_of(scatter->source);
      if (origin == q.update.result.id()) return same_elements(q.meta_after_update(scatter->source), scatter->region);
      scatter = scatter_of(rewriter_.graph()[origin].producer(), storage_);
    }
    return q.result.last_use <= liveness_.point_of(node);
  }

  /// Whether the access is a scatter's read of its base, and that scatter or a following scatter replaces `region`
  /// before anything reads it. Such an access does not need the old contents of `region`.
  bool is_replaced_unread(Query& q, const MemoryAccess& access, const TensorMeta& region) const {
    constexpr std::size_t max_scatters = 64;
    Node node = liveness_.node_at(access.point);
    Value base = accesses_.operand_of(access);
    for (std::size_t i = 0; i < max_scatters; ++i) {
      const std::optional<Scatter> scatter = scatter_of(node, storage_);
      if (!scatter || scatter->base != base || (i == 0 && scatter->base_operand != access.index)) break;
      // If the base overlaps itself, the scatter may read the replaced bytes through other elements.
      if (!is_free_of_overlap(base)) break;
      const bool replaces_target = encloses(scatter->region, q.target);
      q.conditions.is_overwritten |= replaces_target;
      if (replaces_target || contains(scatter->region, region)) return scatter_stays_legal(q, node);
      if (node.result().meta().layout != base.meta().layout) break;
      base = node.result();
      node = sole_user(base);
    }
    return false;
  }

  bool may_overlap(const MemoryAccess& access, const TensorMeta& region) const {
    return access.is_unbounded || !are_disjoint(accesses_.operand_of(access).meta(), region);
  }

  /// Records an operand of the node itself that would have to be copied. Fails if there are too many such operands.
  Status note_overlapping(Query& q, const MemoryAccess& access) const {
    if (access.index != q.update.operand && std::ranges::count(q.conditions.overlapping, access.index) == 0)
      q.conditions.overlapping.push_back(access.index);
    return q.conditions.overlapping.size() < 64 ? Status()
                                                : unsupported("too many operands overlap {}", describe(q.target));
  }

  static bool is_the_overwrite(const Query& q, const MemoryAccess& access) {
    return q.overwrite && access.point == q.overwrite->point && access.index == q.overwrite->index &&
           access.kind == MemoryAccess::Kind::overwrite;
  }

  /// Checks one pending write. No other node may write the target while the result is live. If the result is split into
  /// pieces, a write to any part of the storage conflicts, because autograd forbids using a piece after a write.
  Status check_write(Query& q, const MemoryAccess& write) const {
    const bool is_own = write.point == liveness_.point_of(q.node);
    if (is_the_overwrite(q, write) || !(may_overlap(write, q.target.meta()) || (q.result.has_pieces && !is_own)))
      return {};
    if (is_own) return note_overlapping(q, write);
    return unsupported("{} writes {} while {} still needs the result", liveness_.describe_point(write.point),
                       describe(accesses_.operand_of(write)), liveness_.describe_point(q.result.last_use));
  }

  /// Checks that one pending access does not need the old contents of `region`.
  Status check_read(Query& q, const MemoryAccess& access, const TensorMeta& region) const {
    if (is_the_overwrite(q, access) || !may_overlap(access, region)) return {};
    if (access.point == liveness_.point_of(q.node)) return note_overlapping(q, access);
    if (is_replaced_unread(q, access, region)) return {};
    return unsupported("{} reads the old contents of {}", liveness_.describe_point(access.point),
                       describe(accesses_.operand_of(access)));
  }

  /// Returns the parts of the target that would change. If a later node writes the result, that node would write the
  /// target too, so the whole target counts.
  static std::span<const TensorMeta> changed_regions(const Query& q) {
    if (q.result.last_write == 0 && (q.update.is_no_op || !q.update.regions.empty()))
      return std::span(q.update.regions).first(q.update.is_no_op ? 0 : q.update.regions.size());
    return {&q.target.meta(), 1};
  }

  /// Checks the pending writes, reads and uses of pieces of the target's origin.
  Status check_accesses(Query& q) const {
    const auto operand_of = [&](const MemoryAccess& access) { return accesses_.operand_of(access); };
    WEFT_TRY(q.pending.writes().for_each(q.result.has_pieces ? nullptr : &q.target.meta(),
                                         std::max(q.result.last_use, liveness_.point_of(q.node)), operand_of,
                                         [&](const MemoryAccess& write) { return check_write(q, write); }));
    for (const TensorMeta& region : changed_regions(q)) {
      WEFT_TRY(q.pending.all().for_each(&region, q.overwrite ? q.overwrite->point : liveness_.end(), operand_of,
                                        [&](const MemoryAccess& access) { return check_read(q, access, region); }));
    }
    const ProgramPoint until = q.overwrite ? std::max(q.overwrite->point, q.result.last_use) : liveness_.end();
    const ProgramPoint piece_use = q.pending.next_piece_use();
    if (piece_use == 0 || piece_use > until || !may_be_tracked(q.origin)) return {};
    return unsupported("{} uses a piece of a split of {}, which autograd forbids after a write",
                       liveness_.describe_point(piece_use), describe(q.origin));
  }

  Rewriter& rewriter_;
  const StorageAnalysis& storage_;
  Liveness liveness_;
  AccessTracker accesses_;
};

}  // namespace weft::inline v1::detail
