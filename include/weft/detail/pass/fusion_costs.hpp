// Prices fusions without making them. Each fusion is previewed as it would be committed, including any copies that
// commit would insert, and the target estimates the cost of its nodes. The links between groups are also found from the
// previewed nodes, so a host's fusion forms chains just as a built-in fusion does.
#pragma once

#include "weft/detail/pass/chains.hpp"
#include "weft/detail/pass/growth.hpp"
#include "weft/pass/target.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

/// Returns whether nodes on constants will be folded, and so take no time when the model runs.
inline bool folds_constants(const Rewriter& rewriter) {
  return rewriter.contract().mode == Mode::frozen && !rewriter.is_subgraph();
}

/// Returns the total cost of `nodes` in nanoseconds. In a frozen graph, nodes on constants cost nothing if
/// `fits_budget` says that the budget for weight growth has room for their results.
inline double cost_of(std::span<const Node> nodes, const Target& target, const Rewriter& rewriter,
                      bool fits_budget = true) {
  const bool folds = fits_budget && folds_constants(rewriter);
  // Breaks ties in favour of fewer, larger nodes, since threads can share the work of a large node.
  constexpr double per_node = 1e-3;
  double total = 0;
  for (const Node node : nodes)
    total += folds && rewriter.constness().is_constant(node) ? 0 : target.cost(node) + per_node;
  return total;
}

/// Returns the cost of an edit's new nodes, plus the change in cost for the existing nodes that read a replacement with
/// new strides. A view passes strides on, so a view with a single user is charged as that user would be.
inline double cost_after(const Edit& edit, const Target& target, const Rewriter& rewriter) {
  const bool fits_budget = !folds_constants(rewriter) || folds_in_place(edit, rewriter.storage(), rewriter.constness());
  double total = cost_of(edit.added, target, rewriter, fits_budget);
  for (const Replacement& each : edit.replaced) {
    if (!each.to.is_tensor() || same_strides(each.from.meta(), each.to.meta())) continue;
    each.from.for_each_use([&](const Use& use) {
      if (!use.user || use.access == Access::metadata) return;
      Node reader = use.user;
      for (std::size_t i = 0; i < max_view_steps && reader.op().family == OpFamily::view &&
                              reader.result_count() == 1 && sole_user(reader.result());
           ++i)
        reader = sole_user(reader.result());
      total += target.reading_cost(reader, each.to.meta()) - target.reading_cost(reader, each.from.meta());
    });
  }
  return total;
}

/// Returns the reason for declining a rewrite on grounds of cost, which gives both estimates.
inline std::string describe_estimates(double after_ns, double before_ns) {
  const auto text = [](double ns) {
    return ns < 1e5 ? fmt::format("{:.3g}", ns / 1e3) : fmt::format("{:.0f}", ns / 1e3);
  };
  return fmt::format("it would take about {} µs instead of {}", text(after_ns), text(before_ns));
}

/// Prices a sequence of groups and the links among them, and then chooses the groups to fuse.
class FusionCosts {
 public:
  /// `joins_cancel` says that a later pass, such as `split_cat`, will cancel stacks against unbinds. If it is false,
  /// there are no links, and each group is judged on its own.
  FusionCosts(Rewriter& rewriter, const Target& target, bool joins_cancel)
      : rewriter_(rewriter), target_(target), joins_cancel_(joins_cancel) {}

  /// Returns whether `node` is replaced by a group that has been added and that gains on its own. For example, a
  /// grouped product absorbs the activations that follow its members.
  bool is_absorbed(Node node) const { return absorbed_.get(node); }

  /// Prices the fusion of `members` as the next group, and returns the nodes that the fusion would replace. Groups must
  /// be added in topological order. If the fusion replaces nothing that has a cost, no group is added and the result is
  /// empty. An error is the reason for which the fusion would be declined.
  Result<std::vector<Node>> add(const Fusion& fusion, std::span<const Node> members) {
    std::vector<Node> replaced;
    const auto inspect = [&](const Edit& edit, Rewrite& rw) {
      const GroupCost own{cost(edit.removed), cost_after(edit, target_, rewriter_)};
      if (own.before == 0) return;
      replaced = edit.removed;
      for (const Node node : edit.removed) absorbed_[node] = own.after < own.before;
      groups_.push_back(own);
      results_.emplace_back();
      if (!joins_cancel_) return;
      link_operands(edit);
      record_results(edit, rw);
    };
    WEFT_TRY(rewriter_.preview([&](Rewrite& rw) { fusion.fuse(members, rw); }, inspect));
    return replaced;
  }

  /// Decides which groups to fuse, and returns for each group the totals of its chain. Call this once, after the last
  /// `add`.
  std::vector<ChainCost> choose() {
    // A join that is already in the graph cancels whether or not any later group is fused.
    for (Node node = rewriter_.graph().first_node(); joins_cancel_ && node; node = node.next()) {
      if (!is_join(node)) continue;
      for (const auto& [group, saving] : savings_at(node)) groups_[group].after -= saving;
    }
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      if (results_[i].linked_uses >= results_[i].uses) groups_[i].unbinding = results_[i].unbind;
    }
    return choose_chains(groups_, links_, target_.uncertainty());
  }

  const std::vector<GroupLink>& links() const { return links_; }

 private:
  /// Describes the results of a group, if they all come from one new node: an unbind, a split or a fused op.
  struct Results {
    std::size_t count = 0;        ///< The number of results that the node has.
    std::size_t uses = 0;         ///< The number of uses that read the elements of the replaced values.
    std::size_t linked_uses = 0;  ///< How many of `uses` are by joins that would cancel.
    double unbind = 0;            ///< The cost of the unbind or split.
    double view = 0;              ///< The cost of one view of the tensor that is split.
    double copy = 0;              ///< The cost of copying the whole tensor that is split.
    /// Whether the node is a fused op, which can write its separate results directly into a joined tensor.
    bool are_separate = false;
  };

  /// Says which result of which group will replace a value. `group` is null if no group's result will.
  struct Origin {
    Id<GroupCost> group{};
    std::uint32_t index = 0;
  };

  double cost(std::span<const Node> nodes) const { return cost_of(nodes, target_, rewriter_); }
  double cost(Node node) const { return node ? cost({&node, 1}) : 0; }

  /// Links the newest group to each earlier group whose results it joins.
  void link_operands(const Edit& edit) {
    std::map<std::uint32_t, double> savings;
    for (const Node node : edit.added) {
      if (!is_join(node)) continue;
      for (const auto& [group, saving] : savings_at(node)) savings[group] += saving;
    }
    for (const auto& [group, saving] : savings)
      links_.push_back({group, static_cast<std::uint32_t>(groups_.size() - 1), saving});
  }

  /// Fills in the `Results` of the newest group, and the `Origin` of each value that the group replaces.
  void record_results(const Edit& edit, Rewrite& rw) {
    const Node source = before_reshapes(edit.replaced[0].to).producer();
    const bool splits = source.has_role(OpRole::unbind) || source.has_role(OpRole::split);
    if (source.is_placed() || !(splits || source.op().param_index("cat_dim") || source.has_role(OpRole::grouped)))
      return;
    Results& results = results_.back() = {.count = source.result_count(), .are_separate = !splits};
    for (const auto& [from, to] : edit.replaced) {
      results.uses += from.data_use_count();
      if (const Value piece = before_reshapes(to); piece.producer() == source)
        origins_[from] = {Id<GroupCost>(groups_.size() - 1), static_cast<std::uint32_t>(result_index(piece))};
    }
    if (!splits) return;
    results.unbind = cost(source);
    results.view = cost(rw.alias(source.operand(0)).producer());
    results.copy = cost(rw.contiguous_copy(source.operand(0)).producer());
  }

  Origin origin_of(Value part) const {
    return origins_.get(part).group ? origins_.get(part) : origins_.get(before_reshapes(part));
  }

  /// Finds the runs of operands of `join` that are consecutive results of one group. For each run that is worth
  /// cancelling, returns the group's index and the cost saved, and adds the run to the group's `linked_uses`.
  std::vector<std::pair<std::uint32_t, double>> savings_at(Node join) {
    std::vector<std::pair<std::uint32_t, double>> savings;
    const std::size_t parts = join.operand_count();
    std::optional<double> whole;
    for (std::size_t first = 0, end = 0; first < parts; first = end) {
      const Origin start = origin_of(join.operand(first));
      const Id<GroupCost> group = start.group;
      const auto continues = [&](Origin next) {
        return next.group == group && next.index == start.index + end - first;
      };
      for (end = first + 1; group && end < parts && continues(origin_of(join.operand(end)));) ++end;
      const std::size_t count = end - first;
      if (count < 2) continue;
      Results& results = results_[group.index];
      const bool takes_all = count == results.count;
      if (results.are_separate && !(takes_all && results.uses == count && join.is_placed())) continue;
      if (!whole) whole = cost(join);
      const auto share = [count](std::size_t of) { return static_cast<double>(count) / static_cast<double>(of); };
      const int copies = (join.has_role(OpRole::cat) ? 1 : 0) + (count < parts ? 1 : 0);
      const int views = takes_all && !join.is_placed() ? 0 : 2;
      const double saving = *whole * share(parts) - copies * results.copy * share(results.count) - views * results.view;
      if (saving + results.unbind * share(results.count) <= 0) continue;
      results.linked_uses += count;
      savings.emplace_back(group.index, saving);
    }
    return savings;
  }

  Rewriter& rewriter_;
  const Target& target_;
  bool joins_cancel_;
  std::vector<GroupCost> groups_;
  std::vector<Results> results_;
  std::vector<GroupLink> links_;
  SideTable<ValueId, Origin> origins_;
  SideTable<NodeId, bool> absorbed_;
};

}  // namespace weft::inline v1::detail
