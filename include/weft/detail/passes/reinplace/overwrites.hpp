// Decides whether a node's result may lie in the memory of one of its operands, the target.
//
// Nodes are asked about in graph order. A yes that is acted on joins the result's storage to the target's, so the next
// question is about both. The target's old contents must be dead: nothing reads them before something overwrites them
// all. For an input that something has to exist, and is its write-back.
#pragma once

#include "weft/detail/passes/reinplace/accesses.hpp"
#include "weft/detail/passes/reinplace/writable.hpp"
#include "weft/detail/rewrite/commit/layout_changes.hpp"
#include "weft/passes/helpers/reshaping.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1::detail {

/// The same elements by way of `select` or `narrow` rather than a split, since autograd lets nothing write a piece.
inline Value without_pieces(Rewrite& rw, const Accesses& accesses, Value value) {
  Values chain;
  for (; accesses.is_from_piece(value); value = value.base()) {
    if (chain.size() == max_view_steps) rw.decline("{} lies too many views from a split", describe(chain[0]));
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

class InPlaceAnalysis {
 public:
  explicit InPlaceAnalysis(Rewriter& rewriter)
      : rewriter_(rewriter),
        storage_(rewriter.storage()),
        liveness_(rewriter.graph(), storage_),
        accesses_(rewriter.graph(), storage_, liveness_) {}

  const Liveness& liveness() const { return liveness_; }
  const Accesses& accesses() const { return accesses_; }

  /// An error names what forces the copy.
  Result<InPlaceConditions> permit(Node node, const InPlaceUpdate& update) {
    const Value target = node.operand(update.operand);
    if (!update.objection.empty()) return unsupported("{}", update.objection);
    WEFT_TRY(check_writable(rewriter_.graph(), storage_, target, update.result));
    Query question{node,
                   update,
                   target,
                   rewriter_.graph()[storage_.origin_of(target)],
                   liveness_.reach(update.result),
                   accesses_.traffic(target, liveness_.moment(node)),
                   LayoutChanges({{update.result, target}}, assumptions({update}))};
    if (const auto& objections = question.layouts.objections(); !objections.empty())
      return unsupported("{} lies otherwise than the result, and {}", describe(target), objections[0].reason);
    WEFT_TRY(check_storage(question));
    WEFT_TRY(find_overwrite(question));
    WEFT_TRY(check_touches(question));
    return question.permit;
  }

  /// Lets `rule` stage what takes the place of `node`, making the `permitted` updates in place and no others.
  Status attempt(Node node, const std::vector<InPlaceUpdate>& permitted, FunctionRef<void(Rewrite&)> rule) {
    std::vector<std::vector<MemoryAccess>> moving;
    moving.reserve(permitted.size());
    for (const InPlaceUpdate& update : permitted) moving.push_back(accesses_.touches_of(update.result));
    const ProgramPoint now = liveness_.moment(node);
    WEFT_TRY(rewriter_.attempt_in_place(node, assumptions(permitted), rule));
    for (std::size_t i = 0; i < permitted.size(); ++i)
      accesses_.add(accesses_.traffic(permitted[i].result, now + 1), moving[i]);
    return {};
  }

 private:
  struct Query {
    Node node;
    const InPlaceUpdate& update;
    Value target, origin;
    const Liveness::Reach& result;
    OriginAccesses& traffic;
    LayoutChanges layouts;
    /// The first later copy that replaces all of the target.
    std::optional<MemoryAccess> overwrite{};
    InPlaceConditions permit{};

    /// Where the result, or a view of it, would lie.
    const TensorMeta& moved(Value value) const {
      return value == update.result ? target.meta() : *layouts.type_of(value).tensor();
    }
  };

  LayoutAssumptions assumptions(const std::vector<InPlaceUpdate>& updates) const {
    const auto is_addressed = [&](const InPlaceUpdate& update) { return liveness_.reach(update.result).addressed; };
    return {rewriter_.contract().free_outputs && !rewriter_.is_subgraph(), &liveness_.seen_outputs(),
            !updates.empty() && std::ranges::none_of(updates, is_addressed)};
  }

  /// Any later write may bring a gradient to it, and `detach` hides no write from autograd.
  static bool may_be_tracked(Value origin) { return may_have_gradient(origin.dtype()); }

  /// What follows from the two storages becoming one, whichever bytes are written.
  Status check_storage(const Query& q) const {
    const ProgramPoint now = liveness_.moment(q.node);
    if (q.traffic.last_alias_use() >= now) {
      return unsupported("{} may read {} through the result of an op that may be a view",
                         liveness_.describe_moment(q.traffic.last_alias_use()), describe(q.origin));
    }
    const Node maker = q.origin.producer();
    if (maker && maker.op().family == OpFamily::region && may_be_tracked(q.origin))
      return unsupported("autograd may forbid writing the result of {}", describe(maker));
    const bool is_whole = is_dense(q.origin.meta()) && same_elements(q.origin.meta(), q.target.meta());
    // The offset that is recorded for the result of a scatter need not be the true one.
    const bool offset_is_true =
        !maker || !copies_the_storage(maker) || copies_the_storage(q.node) || !q.node.op().is_known();
    if (q.result.addressed && !(is_whole && offset_is_true))
      return unsupported("the result's storage is addressed directly, and that of {} differs", describe(q.target));
    return check_outputs(q);
  }

  Status check_outputs(const Query& q) const {
    if (q.result.last_use >= liveness_.write_backs() && q.traffic.all().last() == liveness_.end()) {
      // The caller would get the input to which the value is written back.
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
    if (q.traffic.all().last() >= liveness_.write_backs())
      return unsupported("the result is returned, and would share its storage with another output");
    if (q.origin.meta().numel() != q.target.meta().numel())
      return unsupported("the result is returned, and would keep all of {} alive", describe(q.origin));
    if (rewriter_.is_subgraph() && may_be_autograd_view(q.target))
      return unsupported("the subgraph might return a view, which autograd lets nothing write");
    return {};
  }

  /// Whether `outer` has all of the target's elements. A tensor with gaps has those of its own views.
  static bool encloses(const TensorMeta& outer, Value target) {
    for (std::size_t i = 0; i < max_view_steps; ++i, target = target.base()) {
      if (contains(outer, target.meta())) return true;
      if (target.aliasing() != Aliasing::view || target.producer().layout_use() >= LayoutUse::opaque) break;
    }
    return false;
  }

  /// The result must be dead by the overwrite, or else be just what that copies.
  Status find_overwrite(Query& q) const {
    const MemoryAccess* found = q.traffic.find_overwrite([&](const MemoryAccess& touch) {
      const Value destination = accesses_.operand_of(touch);
      // Autograd lets a leaf be written only by way of `detach`.
      return !accesses_.is_detached(destination) && encloses(destination.meta(), q.target);
    });
    if (q.origin.input() && !(found && q.result.handed_back))
      return unsupported("{} outlives the call, and the result is not written back to it", describe(q.origin));
    if (!found) return {};
    q.overwrite = *found;
    q.permit.is_overwritten = true;
    if (q.result.last_use < found->moment) return {};
    const Value source = accesses_.source_of(*found);
    const bool copies_the_result = storage_.origin_of(source) == q.update.result.id() &&
                                   same_elements(q.moved(source), accesses_.operand_of(*found).meta());
    if (copies_the_result && q.result.last_write < found->moment) return {};
    return unsupported("{} overwrites {} while {} still needs the result", liveness_.describe_moment(found->moment),
                       describe(q.origin), liveness_.describe_moment(q.result.last_use));
  }

  /// Whether the scatter could still run in place after the update, which matters more since its copy is the larger.
  /// It must find the result either dead, or just where it would put it, maybe by way of other scatters.
  bool can_follow(const Query& q, Node node) const {
    std::optional<Scatter> scatter = scatter_of(node, storage_);
    for (std::size_t i = 0; i < max_view_steps && scatter; ++i) {
      const ValueId origin = storage_.origin_of(scatter->source);
      if (origin == q.update.result.id()) return same_elements(q.moved(scatter->source), scatter->region);
      scatter = scatter_of(rewriter_.graph()[origin].producer(), storage_);
    }
    return q.result.last_use <= liveness_.moment(node);
  }

  /// Whether the touch is a scatter's read of its base, and that scatter or one after it replaces `region` unread.
  bool is_replaced_unread(Query& q, const MemoryAccess& touch, const TensorMeta& region) const {
    constexpr std::size_t max_scatters = 64;
    Node node = liveness_.node_at(touch.moment);
    Value base = accesses_.operand_of(touch);
    for (std::size_t i = 0; i < max_scatters; ++i) {
      const std::optional<Scatter> scatter = scatter_of(node, storage_);
      if (!scatter || scatter->base != base || (i == 0 && scatter->base_operand != touch.index)) break;
      if (!is_free_of_overlap(base)) break;  // It reads the same bytes elsewhere.
      const bool replaces_target = encloses(scatter->region, q.target);
      q.permit.is_overwritten |= replaces_target;
      if (replaces_target || contains(scatter->region, region)) return can_follow(q, node);
      if (node.result().meta().layout != base.meta().layout) break;
      base = node.result();
      node = sole_user(base);
    }
    return false;
  }

  bool meets(const MemoryAccess& touch, const TensorMeta& region) const {
    return touch.is_unbounded || !are_disjoint(accesses_.operand_of(touch).meta(), region);
  }

  Status note_overlapping(Query& q, const MemoryAccess& touch) const {
    if (touch.index != q.update.operand && std::ranges::count(q.permit.overlapping, touch.index) == 0)
      q.permit.overlapping.push_back(touch.index);
    return q.permit.overlapping.size() < 64 ? Status() : unsupported("many operands overlap {}", describe(q.target));
  }

  static bool is_the_overwrite(const Query& q, const MemoryAccess& touch) {
    return q.overwrite && touch.moment == q.overwrite->moment && touch.index == q.overwrite->index &&
           touch.kind == MemoryAccess::Kind::overwrite;
  }

  /// Nothing else may write the target while the result is needed. A piece of the result minds any write to the
  /// storage.
  Status check_write(Query& q, const MemoryAccess& write) const {
    const bool is_own = write.moment == liveness_.moment(q.node);
    if (is_the_overwrite(q, write) || !(meets(write, q.target.meta()) || (q.result.has_pieces && !is_own))) return {};
    if (is_own) return note_overlapping(q, write);
    return unsupported("{} writes {} while {} still needs the result", liveness_.describe_moment(write.moment),
                       describe(accesses_.operand_of(write)), liveness_.describe_moment(q.result.last_use));
  }

  /// Nothing may need what was in `region` before.
  Status check_read(Query& q, const MemoryAccess& touch, const TensorMeta& region) const {
    if (is_the_overwrite(q, touch) || !meets(touch, region)) return {};
    if (touch.moment == liveness_.moment(q.node)) return note_overlapping(q, touch);
    if (is_replaced_unread(q, touch, region)) return {};
    return unsupported("{} reads the old contents of {}", liveness_.describe_moment(touch.moment),
                       describe(accesses_.operand_of(touch)));
  }

  /// The parts of the target that would change. What writes the result later then writes the target too.
  static std::span<const TensorMeta> changed_regions(const Query& q) {
    if (q.result.last_write == 0 && (q.update.is_idle || !q.update.regions.empty()))
      return std::span(q.update.regions).first(q.update.is_idle ? 0 : q.update.regions.size());
    return {&q.target.meta(), 1};
  }

  Status check_touches(Query& q) const {
    const auto operand_of = [&](const MemoryAccess& touch) { return accesses_.operand_of(touch); };
    WEFT_TRY(q.traffic.writes().for_each(q.result.has_pieces ? nullptr : &q.target.meta(),
                                         std::max(q.result.last_use, liveness_.moment(q.node)), operand_of,
                                         [&](const MemoryAccess& write) { return check_write(q, write); }));
    for (const TensorMeta& region : changed_regions(q)) {
      WEFT_TRY(q.traffic.all().for_each(&region, q.overwrite ? q.overwrite->moment : liveness_.end(), operand_of,
                                        [&](const MemoryAccess& touch) { return check_read(q, touch, region); }));
    }
    const ProgramPoint until = q.overwrite ? std::max(q.overwrite->moment, q.result.last_use) : liveness_.end();
    const ProgramPoint piece_use = q.traffic.next_piece_use();
    if (piece_use == 0 || piece_use > until || !may_be_tracked(q.origin)) return {};
    return unsupported("{} uses a piece of a split of {}, which autograd forbids after a write",
                       liveness_.describe_moment(piece_use), describe(q.origin));
  }

  Rewriter& rewriter_;
  const StorageAnalysis& storage_;
  Liveness liveness_;
  Accesses accesses_;
};

}  // namespace weft::inline v1::detail
