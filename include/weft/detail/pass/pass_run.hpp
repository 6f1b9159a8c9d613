// Runs one pass over a graph and its subgraphs. `PassRun` is also the rewriter's policy: it asks the target whether
// each rewrite is supported and gains time, calls the observers, and records the remarks.
#pragma once

#include "weft/detail/pass/parallel_work.hpp"
#include "weft/detail/pass/private_writes.hpp"
#include "weft/detail/pass/refresh.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/pass/observer.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1::detail {

/// Returns the ops of `nodes` with their counts, as in "6 × aten.linear, aten.relu".
inline std::string describe_ops(std::span<const Node> nodes) {
  std::vector<std::pair<const OpDef*, std::size_t>> counts;
  for (const Node node : nodes) {
    const auto is_own = [&](const auto& entry) {
      return entry.first == &node.op() || entry.first->name == node.op().name;
    };
    auto found = std::ranges::find_if(counts, is_own);
    if (found == counts.end()) found = counts.emplace(found, &node.op(), 0);
    ++found->second;
  }
  return join(counts, [](const auto& entry) {
    return entry.second == 1 ? entry.first->name : fmt::format("{} × {}", entry.second, entry.first->name);
  });
}

/// Returns the subject and the message of the remark for a committed edit.
inline std::pair<std::string, std::string> subject_and_outcome(const Edit& edit) {
  if (!edit.marked.empty()) return {fmt::format("{} × weight", edit.marked.size()), "marked"};
  if (!edit.no_longer_written_back.empty())
    return {fmt::format("{} × write-back", edit.no_longer_written_back.size()), "removed"};
  const Input* constant = edit.replaced.empty() ? nullptr : edit.replaced[0].to.input();
  const bool folded = constant && constant->kind == InputKind::constant;
  return {edit.removed.empty() ? "unused values" : describe_ops(edit.removed),
          !edit.added.empty() ? "became " + describe_ops(edit.added)
          : folded            ? "became constant"
                              : "removed"};
}

/// A pass with the values of all its options.
struct ConfiguredPass {
  const Pass* pass;
  OptionValues options;
  /// Whether the target's cost estimates decide which of the pass's rewrites are made.
  bool is_priced;

  /// Returns whether the pass is a fusion whose groups `FusionPlanner` chooses.
  bool is_planned() const { return is_priced && pass->request; }
};

/// The state that a pipeline carries from one pass to the next.
struct PipelineState {
  /// The values of the symbols at which rewrites are priced.
  std::vector<SymbolValues> sizes;
  /// The analyses of the outermost graph, which are kept for as long as no pass changes that graph.
  std::unique_ptr<Analyses> analyses;
  /// The number of rewrites that all passes have made so far.
  std::size_t rewrites = 0;
  /// True after the first round of the pipeline. Declined rewrites are reported only in the first round.
  bool is_repeat = false;
  /// The most passes in one sweep so far. Only such a sweep knows enough to list the parallel work.
  std::size_t widest_sweep = 0;
  PassContext::WeightLimit weight_limit;
};

class PassRun final : public RewritePolicy {
 public:
  /// Prepares to run `remaining[0]`, which is followed in `remaining` by the rest of the pipeline. If `starts_sweep` is
  /// true, the pass is the first of one or more consecutive fusions, and makes the rewrites of them all.
  PassRun(std::span<const ConfiguredPass> remaining, bool starts_sweep, const Options& options, PipelineState& state,
          Report& report)
      : remaining_(remaining),
        starts_sweep_(starts_sweep),
        pass_(remaining[0].pass),
        options_(options),
        state_(state),
        report_(report) {
    const auto folder = std::ranges::find_if(remaining, [](const auto& each) { return each.pass->fold != nullptr; });
    if (folder != remaining.end()) folder_ = folder->pass;
  }

  std::size_t rewrites() const { return rewrites_; }

  /// Runs the pass on the subgraphs of `graph`, and then on its own nodes. `must_be_exact` says that `graph` is a
  /// subgraph whose results feed a discontinuous op, such as a comparison, so that its arithmetic is not reassociated.
  Status run(Graph& graph, bool is_subgraph = false, bool must_be_exact = false) {
    Contract contract = options_.contract;
    contract.may_reassociate &= !must_be_exact;
    const SideTable<NodeId, bool> is_exact = nodes_with_exact_subgraphs(graph);
    for (Node node = graph.first_node(); node && graph.has_rewritable_subgraphs(); node = node.next()) {
      if (node.op().rewritable_subgraphs) WEFT_TRY(run_on_subgraphs(graph, node, must_be_exact || is_exact.get(node)));
    }
    declined_.clear();
    PrivateWrites writes;
    if (pass_->hides_private_writes && (starts_sweep_ || !remaining_[0].is_planned())) writes.hide(graph, *this);
    Rewriter rewriter(graph, contract, *this, is_subgraph);
    const auto is_unchanged = [&] { return !is_subgraph && rewrites_ == 0 && !writes.hides_any(); };
    if (!is_unchanged()) state_.analyses.reset();
    rewriter.kept_analyses() = std::move(state_.analyses);
    Status status = run_on_own_nodes(rewriter);
    if (is_unchanged()) state_.analyses = std::move(rewriter.kept_analyses());
    writes.restore(graph, *this, options_.contract.mode == Mode::training);
    if (rewrites_ > 0) refresh_views(graph);
    return status;
  }

 private:
  /// Marks each node that has rewritable subgraphs and a result that feeds a discontinuous op.
  SideTable<NodeId, bool> nodes_with_exact_subgraphs(const Graph& graph) const {
    SideTable<NodeId, bool> is_exact;
    if (!graph.has_rewritable_subgraphs()) return is_exact;
    Analyses analyses(graph, options_.contract.inputs_may_overlap, Mode::inference);
    for (Node node = graph.first_node(); node; node = node.next()) {
      for (std::size_t i = 0; node.op().rewritable_subgraphs && i < node.result_count(); ++i) {
        if (analyses.exact_values().discontinuous_user(node.result(i))) is_exact[node] = true;
      }
    }
    return is_exact;
  }

  Status run_on_subgraphs(Graph& graph, Node node, bool must_be_exact) {
    const std::vector<Arg> args = node.args();

    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!args[i].get<Subgraph>()) continue;
      Graph body = **args[i].get<Subgraph>();
      const std::size_t before = rewrites_;

      WEFT_TRY(run(body, true, must_be_exact));
      if (rewrites_ > before) graph.set_attribute(node, i, std::make_shared<const Graph>(std::move(body)));
    }
    return {};
  }

  Status run_on_own_nodes(Rewriter& rewriter) {
    if (starts_sweep_) WEFT_TRY(sweep(rewriter));
    PassContext context = context_for(remaining_[0], rewriter);
    if (remaining_[0].is_planned()) context.swept = pass_;
    const Status status = pass_->run(context);
    return status ? rewriter.status() : status;
  }

  PassContext context_for(const ConfiguredPass& configured, Rewriter& rewriter) const {
    return {rewriter, configured.options,      options_.evaluator,    configured.is_priced,
            nullptr,  options_.permute_fusion, options_.target.get(), state_.weight_limit};
  }

  /// Plans and makes the rewrites of this fusion and of those that follow it directly. Each rewrite is reported under
  /// the name of its own pass.
  Status sweep(Rewriter& rewriter) {
    std::vector<FusionRequest> requests;
    std::vector<const Pass*> passes;
    for (auto each = remaining_.begin(); each != remaining_.end() && each->is_planned(); ++each) {
      std::optional<FusionRequest> request = each->pass->request(context_for(*each, rewriter));
      if (!request) continue;
      requests.push_back(*std::move(request));
      passes.push_back(each->pass);
    }
    const auto canceller =
        std::ranges::find_if(remaining_, [](const auto& each) { return static_cast<bool>(each.pass->cancel_join); });
    if (canceller != remaining_.end()) passes.push_back(canceller->pass);
    const Pricer pricer(*options_.target, state_.sizes, rewriter);
    const double room = pricer.folds_constants() ? state_.weight_limit.bytes - stored_bytes(rewriter.graph()) : 0;
    FusionPlanner planner(rewriter, pricer, std::move(requests),
                          canceller == remaining_.end() ? nullptr : canceller->pass->cancel_join, room);
    WEFT_ASSIGN(FusionPlan plan, planner.plan());
    if (options_.lists_parallel_work && !rewriter.is_subgraph() && passes.size() >= state_.widest_sweep) {
      state_.widest_sweep = passes.size();
      WEFT_TRY(list_parallel_work(plan, planner.search(), pricer));
    }
    for (const auto& [group, reason] : plan.declined) {
      pass_ = passes[group.request];
      declined(planner.search().nodes(group.members), reason);
    }
    const Status status =
        carry_out(std::move(plan), planner, rewriter, [&](std::size_t request) { pass_ = passes[request]; });
    pass_ = remaining_[0].pass;
    return status;
  }

  /// Replaces the report's list, so that the list describes the graph of the pipeline's last round.
  Status list_parallel_work(const FusionPlan& plan, GroupSearch& search, const Pricer& pricer) {
    WEFT_ASSIGN(const std::vector<ParallelWork> work, parallel_work(plan, search, pricer));
    report_.left_apart.clear();
    for (const auto& [members, reason, ns] : work) {
      report_.left_apart.push_back({"", false,
                                    fmt::format("{}, about {:.0f} µs", describe_ops(members), std::ceil(ns / 1e3)),
                                    reason, first_source(members)});
    }
    return {};
  }

  bool can_emit(const OpDef& op) const override { return options_.target->can_lower(op); }
  bool is_legal(Node node) const override { return can_emit(node.op()) && options_.target->can_lower(node); }
  bool folds_constants() const override { return folder_ != nullptr; }

  Values fold(Node node, Rewrite& rw) const override {
    if (!room_) room_ = state_.weight_limit.bytes - stored_bytes(rw.graph());
    return folder_->fold(node, rw, options_.evaluator);
  }

  Status approve(const Edit& edit, const Rewriter& rewriter) override {
    if (state_.rewrites >= options_.max_rewrites) return unsupported("max_rewrites is reached");
    WEFT_TRY(check_cost(edit, rewriter));
    if (!edit.folded.empty()) WEFT_TRY(spend_growth(edit, rewriter));
    for (Observer* observer : options_.observers) observer->before_edit(*pass_, edit, rewriter);
    return {};
  }

  Status check_cost(const Edit& edit, const Rewriter& rewriter) const {
    // The groups of a sweep have already been priced as regions.
    if (!remaining_[0].is_priced || remaining_[0].is_planned()) return {};
    const Pricer pricer(*options_.target, state_.sizes, rewriter);
    const Price before = pricer.of(edit.removed), after = pricer.after(edit);
    for (std::size_t s = 0; s < state_.sizes.size(); ++s) {
      // At the typical size a rewrite must gain. At the others it may lose as little as the estimate may be wrong.
      const double most = before.ns[s] * (s == 0 ? 1 : 1 + options_.target->uncertainty() / 2);
      const bool pays = after.ns[s] < most || (after.ns[s] == most && edit.added.size() < edit.removed.size());
      if (!pays) return unsupported("{}", pricer.describe(after.ns[s], before.ns[s], s));
    }
    return {};
  }

  /// Takes from the budget for weights what an edit has folded for the target's sake.
  Status spend_growth(const Edit& edit, const Rewriter& rewriter) {
    const double growth = growth_of(edit, rewriter.storage(), rewriter.constness());
    const double room = room_.value_or(0);
    if (growth > std::max(room, 0.0))
      return unsupported("folding what the target cannot run would exceed max_weight_growth");
    room_ = room - growth;
    return {};
  }

  void committed(const Edit& edit) override {
    ++rewrites_;
    ++state_.rewrites;
    ++report_.counters[pass_->name];
    auto [subject, outcome] = subject_and_outcome(edit);
    Location location = first_source(edit.removed.empty() ? edit.added : edit.removed);
    report_.remarks.push_back({pass_->name, true, std::move(subject), std::move(outcome), std::move(location)});
    for (Observer* observer : options_.observers) observer->after_edit(*pass_, edit);
  }

  void declined(std::span<const Node> subjects, std::string_view reason) override {
    if (state_.is_repeat) return;
    // The worklist may offer a node more than once, but each reason is reported only once for the node.
    if (!subjects.empty() &&
        !declined_.emplace(subjects[0].id().index, mix(hash_text(pass_->name), hash_text(reason))).second)
      return;
    report_.remarks.push_back({pass_->name, false, subjects.empty() ? "the whole graph" : describe_ops(subjects),
                               std::string(reason), first_source(subjects)});
  }

  static Location first_source(std::span<const Node> nodes) {
    return nodes.empty() || nodes[0].location().empty() ? Location() : Location{nodes[0].location()[0]};
  }

  std::span<const ConfiguredPass> remaining_;
  bool starts_sweep_;
  /// The pass to which rewrites and remarks are credited, which changes during a sweep.
  const Pass* pass_;
  const Options& options_;
  PipelineState& state_;
  Report& report_;

  /// The first of the remaining passes that folds constants, or null.
  const Pass* folder_ = nullptr;
  /// The bytes by which the weights may still grow, from the first `fold` on.
  mutable std::optional<double> room_;
  std::size_t rewrites_ = 0;
  std::set<std::pair<std::uint32_t, std::size_t>> declined_;
};

}  // namespace weft::inline v1::detail
