// Runs one pass over a graph and its subgraphs. `PassRun` is also the rewriter's policy: it asks the target whether
// each rewrite is supported and gains time, calls the observers, and records the remarks.
#pragma once

#include "weft/detail/pass/fusion_planner.hpp"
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

/// Identifies a subgraph by a node id and an argument index for each level of nesting. The outermost graph has the
/// empty path. Each pass edits a copy of a subgraph, and a copy keeps the ids, so a path stays valid between passes.
using SubgraphPath = std::vector<std::size_t>;

/// The plan of each fusion pass, for each graph or subgraph.
using PlansByGraph = std::map<SubgraphPath, std::map<const Pass*, FusionPlan>>;

/// The state that a pipeline carries from one pass to the next.
struct PipelineState {
  PlansByGraph plans;
  /// The analyses of the outermost graph, which are kept for as long as no pass changes that graph.
  std::unique_ptr<Analyses> analyses;
  /// The number of rewrites that all passes have made so far.
  std::size_t rewrites = 0;
  /// True after the first round of the pipeline. Declined rewrites are reported only in the first round.
  bool is_repeat = false;
  PassContext::WeightLimit weight_limit;
};

class PassRun final : public RewritePolicy {
 public:
  /// Prepares to run `remaining[0]`, which is followed in `remaining` by the rest of the pipeline. If the pass is a
  /// fusion that has no plan yet, the later fusions are planned together with it.
  PassRun(std::span<const ConfiguredPass> remaining, const Options& options, PipelineState& state, Report& report)
      : remaining_(remaining), pass_(*remaining[0].pass), options_(options), state_(state), report_(report) {}

  std::size_t rewrites() const { return rewrites_; }

  /// Runs the pass on the subgraphs of `graph`, and then on its own nodes. `must_be_exact` says that `graph` is a
  /// subgraph whose results feed a discontinuous op, such as a comparison, so that its arithmetic is not reassociated.
  Status run(Graph& graph, const SubgraphPath& path = {}, bool must_be_exact = false) {
    Contract contract = options_.contract;
    contract.may_reassociate &= !must_be_exact;
    const SideTable<NodeId, bool> is_exact = nodes_with_exact_subgraphs(graph);
    for (Node node = graph.first_node(); node && graph.has_rewritable_subgraphs(); node = node.next()) {
      if (node.op().rewritable_subgraphs)
        WEFT_TRY(run_on_subgraphs(graph, node, path, must_be_exact || is_exact.get(node)));
    }
    declined_.clear();
    PrivateWrites writes;
    if (pass_.hides_private_writes) writes.hide(graph);
    Rewriter rewriter(graph, contract, *this, !path.empty());
    const auto is_unchanged = [&] { return path.empty() && rewrites_ == 0 && !writes.hides_any(); };
    if (!is_unchanged()) state_.analyses.reset();
    rewriter.kept_analyses() = std::move(state_.analyses);
    Status status = run_on_own_nodes(rewriter, path);
    if (is_unchanged()) state_.analyses = std::move(rewriter.kept_analyses());
    writes.restore(graph, options_.contract.mode == Mode::training);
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

  Status run_on_subgraphs(Graph& graph, Node node, SubgraphPath path, bool must_be_exact) {
    const std::vector<Arg> args = node.args();
    path.insert(path.end(), {node.id().index, 0});
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!args[i].get<Subgraph>()) continue;
      Graph body = **args[i].get<Subgraph>();
      const std::size_t before = rewrites_;
      path.back() = i;
      WEFT_TRY(run(body, path, must_be_exact));
      if (rewrites_ > before) graph.set_attribute(node, i, std::make_shared<const Graph>(std::move(body)));
    }
    return {};
  }

  Status run_on_own_nodes(Rewriter& rewriter, const SubgraphPath& path) {
    PassContext context = context_for(remaining_[0], rewriter);
    if (remaining_[0].is_planned()) {
      std::map<const Pass*, FusionPlan>& plans = state_.plans[path];
      if (!plans.contains(&pass_)) WEFT_TRY(plan_fusions(rewriter, plans));
      context.advice = &plans[&pass_];
    }
    plan_ = context.advice;
    const Status status = pass_.run(context);
    return status ? rewriter.status() : status;
  }

  PassContext context_for(const ConfiguredPass& configured, Rewriter& rewriter) const {
    return {rewriter, configured.options,      options_.evaluator,    configured.is_priced,
            nullptr,  options_.permute_fusion, options_.target.get(), state_.weight_limit};
  }

  /// Plans this fusion together with the later fusions, up to the next pass that cancels the joins between fusions, or
  /// up to the end of the pipeline if there is no such pass.
  Status plan_fusions(Rewriter& rewriter, std::map<const Pass*, FusionPlan>& plans) const {
    const auto end =
        std::ranges::find_if(remaining_.subspan(1), [](const auto& each) { return each.pass->cancels_joins; });
    std::vector<FusionRequest> requests;
    std::vector<FusionPlan*> slots;
    for (const ConfiguredPass& each : std::span(remaining_.begin(), end)) {
      if (!each.is_planned()) continue;
      FusionPlan& slot = plans[each.pass];
      std::optional<FusionRequest> request = each.pass->request(context_for(each, rewriter));
      if (!request) continue;
      requests.push_back(*std::move(request));
      slots.push_back(&slot);
    }
    WEFT_ASSIGN(std::vector<FusionPlan> planned,
                FusionPlanner(rewriter, *options_.target, std::move(requests), end != remaining_.end()).plan());
    for (std::size_t i = 0; i < planned.size(); ++i) *slots[i] = std::move(planned[i]);
    return {};
  }

  bool can_emit(const OpDef& op) const override { return options_.target->can_lower(op); }

  Status approve(const Edit& edit, const Rewriter& rewriter) override {
    if (state_.rewrites >= options_.max_rewrites) return unsupported("max_rewrites is reached");
    WEFT_TRY(check_cost(edit, rewriter));
    for (Observer* observer : options_.observers) observer->before_edit(pass_, edit, rewriter);
    return {};
  }

  Status check_cost(const Edit& edit, const Rewriter& rewriter) const {
    if (!remaining_[0].is_priced || (plan_ && plan_->is_being_applied)) return {};
    const double before = cost_of(edit.removed, *options_.target, rewriter);
    const double after = cost_after(edit, *options_.target, rewriter);
    const bool pays = after < before || (after == before && edit.added.size() < edit.removed.size());
    return pays ? Status() : unsupported("{}", describe_estimates(after, before));
  }

  void committed(const Edit& edit) override {
    ++rewrites_;
    ++state_.rewrites;
    auto [subject, outcome] = subject_and_outcome(edit);
    Location location = first_source(edit.removed.empty() ? edit.added : edit.removed);
    report_.remarks.push_back({pass_.name, true, std::move(subject), std::move(outcome), std::move(location)});
    for (Observer* observer : options_.observers) observer->after_edit(pass_, edit);
  }

  void declined(std::span<const Node> subjects, std::string_view reason) override {
    if (state_.is_repeat) return;
    // The worklist may offer a node more than once, but each reason is reported only once for the node.
    if (!subjects.empty() && !declined_.emplace(subjects[0].id().index, hash_text(reason)).second) return;
    report_.remarks.push_back({pass_.name, false, subjects.empty() ? "the whole graph" : describe_ops(subjects),
                               std::string(reason), first_source(subjects)});
  }

  static Location first_source(std::span<const Node> nodes) {
    return nodes.empty() || nodes[0].location().empty() ? Location() : Location{nodes[0].location()[0]};
  }

  std::span<const ConfiguredPass> remaining_;
  const Pass& pass_;
  const Options& options_;
  PipelineState& state_;
  Report& report_;
  const FusionPlan* plan_ = nullptr;
  std::size_t rewrites_ = 0;
  std::set<std::pair<std::uint32_t, std::size_t>> declined_;
};

}  // namespace weft::inline v1::detail
