// One run of one pass, over a graph and its subgraphs. It is the rewriter's policy: it asks the target, and keeps the
// report.
#pragma once

#include "weft/detail/pass/fusion_planner.hpp"
#include "weft/detail/pass/private_writes.hpp"
#include "weft/detail/pass/refresh.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/pass/observer.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1::detail {

/// "6 × aten.linear, aten.relu"
inline std::string tally(std::span<const Node> nodes) {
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

inline std::pair<std::string, std::string> subject_and_outcome(const Edit& edit) {
  if (!edit.marked.empty()) return {fmt::format("{} × weight", edit.marked.size()), "marked"};
  if (!edit.no_longer_written_back.empty())
    return {fmt::format("{} × write-back", edit.no_longer_written_back.size()), "removed"};
  const Input* constant = edit.replaced.empty() ? nullptr : edit.replaced[0].to.input();
  const bool folded = constant && constant->kind == InputKind::constant;
  return {edit.removed.empty() ? "unused values" : tally(edit.removed), !edit.added.empty()
                                                                            ? "became " + tally(edit.added)
                                                                        : folded ? "became constant"
                                                                                 : "removed"};
}

struct ConfiguredPass {
  const Pass* pass;
  OptionValues options;
  /// Whether the target's costs decide its rewrites.
  bool is_priced;

  bool is_advised() const { return is_priced && pass->request; }
};

/// The nodes and arguments that lead to a subgraph. Each pass edits a copy of it, in which ids mean the same.
using SubgraphPath = std::vector<std::size_t>;
using AdviceByGraph = std::map<SubgraphPath, std::map<const Pass*, FusionPlan>>;

/// What one pass leaves to the next.
struct PipelineState {
  AdviceByGraph advice;
  /// Of the outermost graph.
  std::unique_ptr<Analyses> analyses;
  std::size_t rewrites = 0;
  /// Near misses were reported in the first round.
  bool is_repeat = false;
  PassContext::WeightLimit weight_limit;
};

class PassRun final : public RewritePolicy {
 public:
  /// The first of `remaining` runs. If it is a fusion that has no advice yet, it gets that for the later ones too.
  PassRun(std::span<const ConfiguredPass> remaining, const Options& options, PipelineState& state, Report& report)
      : remaining_(remaining), pass_(*remaining[0].pass), options_(options), state_(state), report_(report) {}

  std::size_t rewrites() const { return rewrites_; }

  /// `decides` says that the graph is a subgraph whose results feed something discrete.
  Status run(Graph& graph, const SubgraphPath& path = {}, bool decides = false) {
    Contract contract = options_.contract;
    contract.may_reassociate &= !decides;
    const SideTable<NodeId, bool> deciding = deciding_regions(graph);
    for (Node node = graph.first_node(); node && graph.has_rewritable_subgraphs(); node = node.next()) {
      if (node.op().rewritable_subgraphs) WEFT_TRY(run_on_subgraphs(graph, node, path, decides || deciding.get(node)));
    }
    declined_.clear();
    PrivateWrites writes;
    if (pass_.hides_private_writes) writes.hide(graph);
    Rewriter rewriter(graph, contract, *this, !path.empty());
    const auto is_as_before = [&] { return path.empty() && rewrites_ == 0 && !writes.hides_any(); };
    if (!is_as_before()) state_.analyses.reset();
    rewriter.kept_analyses() = std::move(state_.analyses);
    Status status = run_on_own_nodes(rewriter, path);
    if (is_as_before()) state_.analyses = std::move(rewriter.kept_analyses());
    writes.restore(graph, options_.contract.mode == Mode::training);
    if (rewrites_ > 0) refresh_views(graph);
    return status;
  }

 private:
  SideTable<NodeId, bool> deciding_regions(const Graph& graph) const {
    SideTable<NodeId, bool> deciding;
    if (!graph.has_rewritable_subgraphs()) return deciding;
    Analyses analyses(graph, options_.contract.inputs_may_overlap, Mode::inference);
    for (Node node = graph.first_node(); node; node = node.next()) {
      for (std::size_t i = 0; node.op().rewritable_subgraphs && i < node.result_count(); ++i) {
        if (analyses.exact_values().discontinuous_user(node.result(i))) deciding[node] = true;
      }
    }
    return deciding;
  }

  Status run_on_subgraphs(Graph& graph, Node node, SubgraphPath path, bool decides) {
    const std::vector<Arg> args = node.args();
    path.insert(path.end(), {node.id().index, 0});
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!args[i].get<Subgraph>()) continue;
      Graph body = **args[i].get<Subgraph>();
      const std::size_t before = rewrites_;
      path.back() = i;
      WEFT_TRY(run(body, path, decides));
      if (rewrites_ > before) graph.set_attribute(node, i, std::make_shared<const Graph>(std::move(body)));
    }
    return {};
  }

  Status run_on_own_nodes(Rewriter& rewriter, const SubgraphPath& path) {
    PassContext context = context_for(remaining_[0], rewriter);
    if (remaining_[0].is_advised()) {
      std::map<const Pass*, FusionPlan>& advice = state_.advice[path];
      if (!advice.contains(&pass_)) WEFT_TRY(ask_for_advice(rewriter, advice));
      context.advice = &advice[&pass_];
    }
    advice_ = context.advice;
    const Status status = pass_.run(context);
    return status ? rewriter.status() : status;
  }

  PassContext context_for(const ConfiguredPass& configured, Rewriter& rewriter) const {
    return {rewriter, configured.options,      options_.evaluator,    configured.is_priced,
            nullptr,  options_.permute_fusion, options_.target.get(), state_.weight_limit};
  }

  /// For the fusions up to the pass that will cancel the joins between them.
  Status ask_for_advice(Rewriter& rewriter, std::map<const Pass*, FusionPlan>& advice) const {
    const auto end =
        std::ranges::find_if(remaining_.subspan(1), [](const auto& each) { return each.pass->cancels_joins; });
    std::vector<FusionRequest> requests;
    std::vector<FusionPlan*> places;
    for (const ConfiguredPass& each : std::span(remaining_.begin(), end)) {
      if (!each.is_advised()) continue;
      FusionPlan& place = advice[each.pass];
      std::optional<FusionRequest> request = each.pass->request(context_for(each, rewriter));
      if (!request) continue;
      requests.push_back(*std::move(request));
      places.push_back(&place);
    }
    WEFT_ASSIGN(std::vector<FusionPlan> given,
                FusionPlanner(rewriter, *options_.target, std::move(requests), end != remaining_.end()).advise());
    for (std::size_t i = 0; i < given.size(); ++i) *places[i] = std::move(given[i]);
    return {};
  }

  bool can_emit(const OpDef& op) const override { return options_.target->can_lower(op); }

  Status approve(const Edit& edit, const Rewriter& rewriter) override {
    if (state_.rewrites >= options_.max_rewrites) return unsupported("max_rewrites is reached");
    WEFT_TRY(check_price(edit, rewriter));
    for (Observer* observer : options_.observers) observer->before_edit(pass_, edit, rewriter);
    return {};
  }

  Status check_price(const Edit& edit, const Rewriter& rewriter) const {
    if (!remaining_[0].is_priced || (advice_ && advice_->is_being_followed)) return {};
    const double before = cost_of(edit.removed, *options_.target, rewriter);
    const double after = cost_after(edit, *options_.target, rewriter);
    const bool pays = after < before || (after == before && edit.added.size() < edit.removed.size());
    return pays ? Status() : unsupported("{}", both_estimates(after, before));
  }

  void committed(const Edit& edit) override {
    ++rewrites_;
    ++state_.rewrites;
    auto [subject, outcome] = subject_and_outcome(edit);
    Location place = first_source(edit.removed.empty() ? edit.added : edit.removed);
    report_.remarks.push_back({pass_.name, true, std::move(subject), std::move(outcome), std::move(place)});
    for (Observer* observer : options_.observers) observer->after_edit(pass_, edit);
  }

  void declined(std::span<const Node> subjects, std::string_view reason) override {
    if (state_.is_repeat) return;
    // The worklist may offer a node again.
    if (!subjects.empty() && !declined_.emplace(subjects[0].id().index, hash_text(reason)).second) return;
    report_.remarks.push_back({pass_.name, false, subjects.empty() ? "the whole graph" : tally(subjects),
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
  const FusionPlan* advice_ = nullptr;
  std::size_t rewrites_ = 0;
  std::set<std::pair<std::uint32_t, std::size_t>> declined_;
};

}  // namespace weft::inline v1::detail
