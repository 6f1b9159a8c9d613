// Prices fusions without making them. Each is staged as it would be committed, copies and all, and its nodes are
// handed to the target. Links are read off the staged nodes too, so a host's fusion chains like a built-in one.
#pragma once

#include "weft/detail/pass/chains.hpp"
#include "weft/detail/pass/growth.hpp"
#include "weft/pass/target.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

inline bool folds_constants(const Rewriter& rewriter) {
  return rewriter.contract().mode == Mode::frozen && !rewriter.is_subgraph();
}

/// In nanoseconds. `can_afford` says that the growth budget has room for the results of nodes on constants. In a
/// frozen graph those nodes then cost nothing.
inline double cost_of(std::span<const Node> nodes, const Target& target, const Rewriter& rewriter,
                      bool can_afford = true) {
  const bool folds = can_afford && folds_constants(rewriter);
  constexpr double per_node = 1e-3;  // Breaks ties in favour of fewer nodes, whose work threads can share.
  double total = 0;
  for (const Node node : nodes)
    total += folds && rewriter.constness().is_constant(node) ? 0 : target.cost(node) + per_node;
  return total;
}

/// That of the new nodes, and what their strides cost the readers that stay. A view hands strides on to its own.
inline double cost_after(const Edit& edit, const Target& target, const Rewriter& rewriter) {
  const bool can_afford = !folds_constants(rewriter) || folds_in_place(edit, rewriter.storage(), rewriter.constness());
  double total = cost_of(edit.added, target, rewriter, can_afford);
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

inline std::string both_estimates(double after_ns, double before_ns) {
  const auto text = [](double ns) {
    return ns < 1e5 ? fmt::format("{:.3g}", ns / 1e3) : fmt::format("{:.0f}", ns / 1e3);
  };
  return fmt::format("it would take about {} µs instead of {}", text(after_ns), text(before_ns));
}

class FusionCosts {
 public:
  /// Without `joins_cancel`, which a later `split_cat` brings about, every stage stands alone.
  FusionCosts(Rewriter& rewriter, const Target& target, bool joins_cancel)
      : rewriter_(rewriter), target_(target), joins_cancel_(joins_cancel) {}

  /// Whether a stage that pays on its own takes the node in, as a grouped product does the activation after it.
  bool is_absorbed(Node node) const { return absorbed_.get(node); }

  /// Stages come in a topological order. Returns the nodes that this one replaces: none if it is no stage at all.
  Result<std::vector<Node>> add(const Fusion& fusion, std::span<const Node> members) {
    std::vector<Node> replaced;
    const auto inspect = [&](const Edit& edit, Rewrite& rw) {
      const StageCost own{cost(edit.removed), cost_after(edit, target_, rewriter_)};
      if (own.before == 0) return;
      replaced = edit.removed;
      for (const Node node : edit.removed) absorbed_[node] = own.after < own.before;
      stages_.push_back(own);
      results_.emplace_back();
      if (!joins_cancel_) return;
      link_operands(edit);
      record_results(edit, rw);
    };
    WEFT_TRY(rewriter_.preview([&](Rewrite& rw) { fusion.fuse(members, rw); }, inspect));
    return replaced;
  }

  /// To be called once, after the last stage.
  std::vector<ChainCost> choose() {
    for (Node node = rewriter_.graph().first_node(); joins_cancel_ && node; node = node.next()) {
      if (!is_join(node)) continue;
      for (const auto& [stage, saving] : savings_at(node)) stages_[stage].after -= saving;
    }
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (results_[i].linked_uses >= results_[i].uses) stages_[i].unbinding = results_[i].unbind;
    }
    return choose_chains(stages_, links_, target_.uncertainty());
  }

  const std::vector<StageLink>& links() const { return links_; }

 private:
  /// A stage whose results come from one node, and what it costs to take them apart, to view them and to copy them.
  struct Results {
    std::size_t count = 0, uses = 0, linked_uses = 0;
    double unbind = 0, view = 0, copy = 0;
    /// The node is a fused op, which can write them where a join would put them.
    bool are_separate = false;
  };
  struct Origin {
    Id<StageCost> stage{};
    std::uint32_t index = 0;
  };

  double cost(std::span<const Node> nodes) const { return cost_of(nodes, target_, rewriter_); }
  double cost(Node node) const { return node ? cost({&node, 1}) : 0; }

  void link_operands(const Edit& edit) {
    std::map<std::uint32_t, double> savings;
    for (const Node node : edit.added) {
      if (!is_join(node)) continue;
      for (const auto& [stage, saving] : savings_at(node)) savings[stage] += saving;
    }
    for (const auto& [stage, saving] : savings)
      links_.push_back({stage, static_cast<std::uint32_t>(stages_.size() - 1), saving});
  }

  void record_results(const Edit& edit, Rewrite& rw) {
    const Node source = before_reshapes(edit.replaced[0].to).producer();
    const bool cuts = source.has_role(OpRole::unbind) || source.has_role(OpRole::split);
    if (!source || source.is_placed() ||
        !(cuts || source.op().param_index("cat_dim") || source.has_role(OpRole::grouped)))
      return;
    Results& results = results_.back() = {.count = source.result_count(), .are_separate = !cuts};
    for (const auto& [from, to] : edit.replaced) {
      results.uses += from.data_use_count();
      if (const Value piece = before_reshapes(to); piece.producer() == source)
        origins_[from] = {Id<StageCost>(stages_.size() - 1), static_cast<std::uint32_t>(result_index(piece))};
    }
    if (!cuts) return;
    results.unbind = cost(source);
    results.view = cost(rw.alias(source.operand(0)).producer());
    results.copy = cost(rw.contiguous_copy(source.operand(0)).producer());
  }

  Origin origin_of(Value part) const {
    return origins_.get(part).stage ? origins_.get(part) : origins_.get(before_reshapes(part));
  }

  /// What each stage saves of a join that reads its results in a row.
  std::vector<std::pair<std::uint32_t, double>> savings_at(Node join) {
    std::vector<std::pair<std::uint32_t, double>> savings;
    const std::size_t parts = join.operand_count();
    std::optional<double> whole;
    for (std::size_t first = 0, end = 0; first < parts; first = end) {
      const Origin start = origin_of(join.operand(first));
      const Id<StageCost> stage = start.stage;
      const auto continues = [&](Origin next) {
        return next.stage == stage && next.index == start.index + end - first;
      };
      for (end = first + 1; stage && end < parts && continues(origin_of(join.operand(end)));) ++end;
      const std::size_t count = end - first;
      if (count < 2) continue;
      Results& results = results_[stage.index];
      const bool takes_all = count == results.count;
      if (results.are_separate && !(takes_all && results.uses == count && join.is_placed())) continue;
      if (!whole) whole = cost(join);
      const auto share = [count](std::size_t of) { return static_cast<double>(count) / static_cast<double>(of); };
      const int copies = (join.has_role(OpRole::cat) ? 1 : 0) + (count < parts ? 1 : 0);
      const int views = takes_all && !join.is_placed() ? 0 : 2;
      const double saving = *whole * share(parts) - copies * results.copy * share(results.count) - views * results.view;
      if (saving + results.unbind * share(results.count) <= 0) continue;
      results.linked_uses += count;
      savings.emplace_back(stage.index, saving);
    }
    return savings;
  }

  Rewriter& rewriter_;
  const Target& target_;
  bool joins_cancel_;
  std::vector<StageCost> stages_;
  std::vector<Results> results_;
  std::vector<StageLink> links_;
  SideTable<ValueId, Origin> origins_;
  SideTable<NodeId, bool> absorbed_;
};

}  // namespace weft::inline v1::detail
