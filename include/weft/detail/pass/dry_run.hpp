// Prices a sequence of fusions by building all of them, and then discarding what was built.
//
// The fusions are staged one after another, and none is committed. Each sees the results of the earlier ones through
// `Pieces`, and so builds the nodes that it would build if those had been committed. One walk back from the outputs
// then tells which old nodes would go, and which new nodes would stay. A stack that cancels against an unbind thus
// costs nothing, without any rule about which nodes cancel.
#pragma once

#include "weft/detail/pass/prices.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/commit/layout_changes.hpp"
#include "weft/detail/rewrite/commit/legality.hpp"
#include "weft/detail/rewrite/commit/sharing.hpp"
#include "weft/detail/rewrite/groups/group_search.hpp"
#include "weft/detail/support/disjoint_sets.hpp"

namespace weft::inline v1::detail {

class DryRun {
 public:
  /// The outcome of one fusion.
  struct Step {
    /// The price of the nodes that would go, and of those that would come.
    Price before{}, after{};
    /// The price of the unbinds that no node reads once the later steps use the step's bundles directly.
    Price unbinding{};
    /// The price, for each value, of stacking the values that the step replaces.
    Price restacking{};
    /// The number of values that the step replaces.
    std::uint32_t members = 0;
    /// The range of the step's entries in `staged_` and in `replacements_`.
    std::uint32_t first_node = 0, first_replacement = 0;
    /// Whether the budget for weight growth has room to fold the step's nodes on constants.
    bool fits_budget = true;
  };
  /// Says that the step `to` reads a tensor that the step `from` makes.
  struct Link {
    std::uint32_t from, to;
  };

  /// `room` is the number of bytes by which the weights may grow. Nothing else may edit the graph during the run.
  DryRun(Rewriter& rewriter, const Pricer& pricer, double room)
      : rewriter_(rewriter), pricer_(pricer), start_(rewriter.graph().checkpoint()), room_(room) {}
  DryRun(const DryRun&) = delete;
  ~DryRun() { rewriter_.graph_.rollback(start_); }

  /// Returns the step that replaces `value`, or null if there is none.
  Id<Step> step_replacing(Value value) const {
    return replaced_by_.get(value) ? step_of_.get(value.producer()) : Id<Step>();
  }

  /// Stages the next step, which `fuse` builds for `members`, and returns whether it replaces anything. An error is the
  /// reason why the step is declined.
  Result<bool> stage(std::span<const Node> members, FunctionRef<void(Rewrite&)> fuse) {
    Rewrite rw = rewriter_.begin_rewrite(pieces_);
    fuse(rw);
    const Status status = legalize(rw);
    if (!status || rw.replacements_.empty()) {
      rewriter_.graph_.rollback(rw.start_);
      return status ? Result<bool>(false) : status.error();
    }
    const Id<Step> id(steps_.size());
    Step& step = steps_.emplace_back(Step{.members = static_cast<std::uint32_t>(rw.replacements_.size()),
                                          .first_node = static_cast<std::uint32_t>(staged_.size()),
                                          .first_replacement = static_cast<std::uint32_t>(replacements_.size())});
    for (const Node node : rw.staged_) step_of_[staged_.emplace_back(node)] = id;
    if (pricer_.folds_constants()) {
      const Edit edit{std::move(rw.staged_), rw.replacements_, {members.begin(), members.end()}};
      const double growth = growth_of(edit, rewriter_.storage(), rewriter_.constness());
      step.fits_budget = growth <= std::max(room_ - spent_, 0.0);
      spent_ += step.fits_budget ? growth : 0;
    }
    for (const auto& [from, to] : rw.replacements_) {
      replacements_.push_back(from);
      replaced_by_[from] = to;
      step_of_[from.producer()] = id;
      pieces_.assume(from, to);
    }
    return true;
  }

  /// Returns the joins that the last step built, and that read a value which an earlier step replaces. A host's fusion
  /// may build such a join, which a later pass then cancels.
  std::vector<Node> joins_of_last_step() const {
    std::vector<Node> joins;
    for (const Node node : std::span(staged_).subspan(steps_.back().first_node)) {
      if (is_join(node) && step_replacing(before_reshapes(node.operand(0)))) joins.push_back(node);
    }
    return joins;
  }

  /// Makes the last step use what `cancel` builds in place of its own `join`, if that is cheaper.
  void cancel_in_last_step(Node join, FunctionRef<void(Rewrite&)> cancel) {
    Rewrite rw = rewriter_.begin_rewrite(pieces_);
    cancel(rw);
    if (!legalize(rw) || rw.replacements_.empty() || pricer_.of(rw.staged_).ns[0] >= pricer_.of({&join, 1}).ns[0])
      return rewriter_.graph_.rollback(rw.start_);
    replaced_by_[join.result()] = rw.replacements_[0].to;
    for (const Node node : rw.staged_) step_of_[staged_.emplace_back(node)] = Id<Step>(steps_.size() - 1);
  }

  /// Prices the steps, and finds the links between them. Call this once, after the last `stage`. Afterwards `regions`
  /// joins any two steps whose prices depend on each other.
  void finish(DisjointSets& regions) {
    mark_live_values();
    price_removed_nodes(regions);
    share_released_weights();
    for (std::uint32_t s = 0; s < steps_.size(); ++s) {
      price_new_nodes(s, regions);
      price_exits(s);
    }
  }

  /// Moves the steps out of a finished run.
  std::vector<Step> take_steps() { return std::move(steps_); }
  /// The links, sorted by `to`.
  const std::vector<Link>& links() const { return links_; }

 private:
  /// Decomposes what the target cannot run, so that the nodes are priced as commit would leave them.
  static Status legalize(Rewrite& rw) { return Legality(rw, true).legalize(); }

  Value replacement_of(Value value) const { return rewriter_.graph()[replaced_by_.get(value)]; }

  /// Marks the nodes that would run, and the values that they would read. A replaced value is marked too, if anything
  /// reads its replacement in its place.
  void mark_live_values() {
    std::vector<Node> pending;
    const auto visit = [&](Node node) {
      if (node && !std::exchange(is_live_[node], true)) pending.push_back(node);
    };
    const auto read = [&](Value value) {
      for (; replaced_by_.get(value); value = replacement_of(value)) is_read_[value] = true;
      visit(value.producer());
    };
    const Graph& graph = rewriter_.graph();
    for (const Output& output : graph.outputs()) read(output.value.value_or(Value()));
    for (Node node = graph.first_node(); node; node = node.next()) {
      if (!step_of_.get(node) && (node.effects().any() || node.read_result_count() == 0)) visit(node);
    }
    while (!pending.empty()) {
      const Node node = pending.back();
      pending.pop_back();
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        if (node.access(i) != Access::metadata) read(node.operand(i));
      }
    }
  }

  /// Lets all steps fold their constants if they fit the budget together. That can be so although a step alone does not
  /// fit, since a weight whose slices several steps read is released only by the last of them.
  void share_released_weights() {
    if (std::ranges::all_of(steps_, &Step::fits_budget)) return;
    Edit all;
    std::ranges::copy_if(staged_, std::back_inserter(all.added), [&](Node node) { return is_live_.get(node); });
    for (Node node = rewriter_.graph().first_node(); node; node = node.next()) {
      if (step_of_.get(node) && !is_live_.get(node)) all.removed.push_back(node);
    }
    if (growth_of(all, rewriter_.storage(), rewriter_.constness()) > std::max(room_, 0.0)) return;
    for (Step& step : steps_) step.fits_budget = true;
  }

  /// Credits each node that would go to the step that replaces it, or else to a step that removes one of its users.
  void price_removed_nodes(DisjointSets& regions) {
    for (Node node = rewriter_.graph().last_node(); node; node = node.previous()) {
      const Id<Step> step = step_of_.get(node);
      if (!step || is_live_.get(node)) continue;
      steps_[step.index].before += pricer_.of({&node, 1});
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        const Node producer = node.operand(i).producer();
        if (!producer || is_live_.get(producer)) continue;
        if (!step_of_.get(producer)) step_of_[producer] = step;
        // A constant costs nothing, so the steps that share it do not depend on each other.
        if (!rewriter_.constness().is_constant(producer)) regions.join(step.index, step_of_.get(producer).index);
      }
    }
  }

  template <class T>
  std::span<const T> entries_of(std::uint32_t s, const std::vector<T>& all, std::uint32_t Step::* first) const {
    const std::size_t end = s + 1 < steps_.size() ? steps_[s + 1].*first : all.size();
    return std::span(all).subspan(steps_[s].*first, end - steps_[s].*first);
  }

  void price_new_nodes(std::uint32_t s, DisjointSets& regions) {
    Step& step = steps_[s];
    std::set<std::uint32_t> sources;
    for (const Node node : entries_of(s, staged_, &Step::first_node)) {
      (is_live_.get(node) ? step.after : step.unbinding) += pricer_.of({&node, 1}, step.fits_budget);
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        const Node producer = node.operand(i).producer();
        const Id<Step> earlier = step_of_.get(producer);
        if (!earlier || earlier.index >= s || node.access(i) == Access::metadata) continue;
        regions.join(earlier.index, s);
        if (!producer.is_placed()) sources.insert(earlier.index);
      }
    }
    for (const std::uint32_t from : sources) {
      links_.push_back({from, s});
      if (steps_[from].restacking.ns[0] > 0) continue;
      const Value result = rewriter_.graph()[entries_of(from, replacements_, &Step::first_replacement)[0]];
      const std::uint32_t count = steps_[from].members;
      steps_[from].restacking =
          price_of_building([&](Rewrite& rw) { return rw.stack(Values(count, result)); }) * (1.0 / count);
    }
  }

  /// Charges a step for the results that are read one by one: for the copies that commit would make, and for what new
  /// strides cost the readers.
  void price_exits(std::uint32_t s) {
    std::vector<Replacement> exits;
    for (const ValueId id : entries_of(s, replacements_, &Step::first_replacement)) {
      const Value from = rewriter_.graph()[id];
      if (is_read_.get(from) && from.is_tensor()) exits.push_back({from, replacement_of(from)});
    }
    if (exits.empty()) return;
    // The nodes of all steps count as staged, since a step's result may be a view of an earlier step's.
    Rewrite all = rewriter_.begin_rewrite(pieces_);
    all.start_ = start_;
    const Sharing sharing(all, exits, {}, exits[0].from.producer().next());
    const LayoutChanges layouts(exits, {all.has_free_outputs()});
    std::vector<bool> has_conflict(exits.size());
    for (const LayoutChanges::Conflict& conflict : layouts.conflicts()) has_conflict[conflict.replacement] = true;
    for (std::size_t i = 0; i < exits.size(); ++i) {
      const auto& [from, to] = exits[i];
      if (has_conflict[i] || !sharing.check(exits[i])) {
        steps_[s].after +=
            price_of_building([&, each = exits[i]](Rewrite& rw) { return copy_like(rw, each.from, each.to); });
      } else if (!same_strides(from.meta(), to.meta())) {
        from.for_each_use([&](const Use& use) {
          if (use.access != Access::metadata && is_live_.get(use.user))
            steps_[s].after += pricer_.of_reading(use.user, exits[i]);
        });
      }
    }
  }

  Price price_of_building(FunctionRef<Value(Rewrite&)> build) {
    Rewrite rw = rewriter_.begin_rewrite(pieces_);
    rw.replacements_.push_back({{}, build(rw)});
    const std::vector<Node> as_built = rw.staged_;
    const Price price = pricer_.of(legalize(rw) ? rw.staged_ : as_built);
    rewriter_.graph_.rollback(rw.start_);
    return price;
  }

  Rewriter& rewriter_;
  const Pricer& pricer_;
  Graph::Checkpoint start_;
  double room_, spent_ = 0;
  Pieces pieces_;
  std::vector<Step> steps_;
  std::vector<Link> links_;
  /// The new nodes and the replaced values of all steps, one step after another.
  std::vector<Node> staged_;
  std::vector<ValueId> replacements_;
  SideTable<ValueId, ValueId> replaced_by_;
  /// For a new node, the step that builds it. For an old node, the step that removes it.
  SideTable<NodeId, Id<Step>> step_of_;
  SideTable<NodeId, bool> is_live_;
  SideTable<ValueId, bool> is_read_;
};

}  // namespace weft::inline v1::detail
