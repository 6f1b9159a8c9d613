#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "weft/analysis/gradients.hpp"
#include "weft/detail/rewrite/commit/annotations.hpp"
#include "weft/detail/rewrite/commit/commit.hpp"

namespace weft::inline v1 {

/// Runs rewrites on one graph, as transactions, and keeps the analyses that they need up to date. Nothing else may
/// edit the graph while it lives.
class Rewriter {
 public:
  /// A subgraph's operands may overlap and its results must stay as they are, whatever the contract allows outside.
  Rewriter(Graph& graph, Contract contract, RewritePolicy& policy, bool is_subgraph = false)
      : graph_(graph), contract_(contract), policy_(policy), is_subgraph_(is_subgraph) {}
  Rewriter(const Rewriter&) = delete;

  const Graph& graph() const { return graph_; }
  const Contract& contract() const { return contract_; }
  const StorageAnalysis& storage() const { return analyses().storage; }
  const Constness& constness() const { return analyses().constness; }
  RewritePolicy& policy() const { return policy_; }
  detail::Pieces& pieces() { return pieces_; }
  detail::KeptAnalyses& kept_analyses() { return analyses_; }
  bool is_subgraph() const { return is_subgraph_; }
  /// An error if a rule has run out of memory. All later attempts then do nothing.
  Status status() const { return status_; }

  /// Whether the target can run an op.
  bool can_emit(std::string_view op_name) const { return detail::can_emit(policy_, graph_, op_name); }
  Tracked tracked(Value value) {
    if (!tracking_) tracking_.emplace(graph_, storage(), contract_.mode == Mode::frozen);
    return tracking_->table().get(value);
  }

  /// Lets `rule` stage a rewrite of `subjects`, and commits it if it keeps the contract and the policy approves.
  /// Otherwise the graph is as it was, and the policy hears why. A rule that replaces nothing passes in silence.
  std::optional<Edit> attempt(std::span<const Node> subjects, FunctionRef<void(Rewrite&)> rule) {
    if (!status_) return std::nullopt;
    Rewrite rewrite = begin_rewrite();
    rule(rewrite);
    Status status = rewrite.status();
    if (status && !rewrite.replacements_.empty()) {
      Result<detail::CommitPlan> plan = detail::Commit(rewrite, contract_, is_subgraph_).plan();
      status = plan ? policy_.approve(plan->edit, *this) : plan.error();
      if (status) return apply(*std::move(plan));
    }
    graph_.rollback(rewrite.start_);
    if (!status && status.error().kind == Error::Kind::out_of_memory) {
      status_ = subjects.empty() ? status.error() : status.error().at(describe(subjects[0]));
    } else if (!status) {
      policy_.declined(subjects, status.error().message);
    }
    return std::nullopt;
  }

  /// For `detail::Overwrites`: the same for a rule that replaces all results of `node`, and may write existing values.
  /// An error is the reason to decline, of which the policy does not hear.
  Status attempt_in_place(Node node, detail::LayoutChanges::Latitude latitude, FunctionRef<void(Rewrite&)> rule) {
    Rewrite rewrite = begin_rewrite();
    rule(rewrite);
    const auto commit = [&]() -> Status {
      WEFT_TRY(rewrite.status());
      if (rewrite.replacements_.size() != node.result_count()) return unsupported("not all results are replaced");
      WEFT_ASSIGN(detail::CommitPlan plan,
                  detail::Commit(rewrite, contract_, is_subgraph_).plan_in_place(node, latitude));
      WEFT_TRY(policy_.approve(plan.edit, *this));
      apply(std::move(plan));
      return {};
    };
    Status status = commit();
    if (!status) graph_.rollback(rewrite.start_);
    return status;
  }

  /// Erases the mutation outputs whose value already lies where it would be copied. The analyses start afresh.
  void remove_idle_write_backs() {
    const std::vector<Output> outputs = graph_.outputs();
    SideTable<ValueId, std::size_t> write_backs;
    SideTable<ValueId, Values> targets;  // By origin, or all in one list if they may overlap.
    const auto neighbours = [&](Value target) -> Values& {
      return targets[storage().is_located(target) ? storage().origin_of(target) : storage().storage_of(target)];
    };
    for (const Output& output : outputs) {
      if (!output.target) continue;
      ++write_backs[*output.value.get<Value>()];
      neighbours(output.target).push_back(output.target);
    }
    // One that overlaps another may undo what that wrote.
    const auto is_alone = [&](Value target) {
      const auto overlaps = [&](Value other) { return possibly(storage().overlap(target, other)); };
      return neighbours(target).size() <= 1024 && std::ranges::count_if(neighbours(target), overlaps) <= 1;
    };
    Edit edit;
    std::vector<bool> is_idle;
    std::vector<Replacement> returned_views;
    for (const auto& [value, kind, target, metadata] : outputs) {
      // A value that is returned too stands for the last input that it is copied into, so that must stay the same.
      const Value source = value.value_or(Value());
      is_idle.push_back(target && write_backs.get(source) == 1 && storage().coincide(source, target) &&
                        is_alone(target));
      if (is_idle.back() && storage().is_output(source, OutputKind::user) && detail::object_of(source) != target)
        returned_views.push_back({source, target});
      if (is_idle.back()) edit.no_longer_written_back.push_back(target);
    }
    if (edit.no_longer_written_back.empty()) return;
    graph_.erase_outputs(is_idle);
    // The caller was given the input itself, and not a view of it.
    for (const auto& [view, input] : returned_views) {
      for (const Use& use : view.uses()) {
        if (!use.user) graph_.set_output(use.index, input);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Value unused = is_idle[i] ? *outputs[i].value.get<Value>() : Value();
      for (; unused.base() && detail::erase_if_unused(graph_, unused.producer()); unused = unused.base())
        edit.removed.push_back(unused.producer());
    }
    tracking_.reset();
    analyses_.reset();
    policy_.committed(edit);
  }

  /// Sets `key` to "true" in the metadata of those of the inputs that lack it.
  void mark(const Values& inputs, std::string_view key) {
    Edit edit;
    for (const Value input : inputs) {
      Metadata metadata = input.input()->metadata;
      if (!metadata.emplace(key, "true").second) continue;
      graph_.set_metadata(input, std::move(metadata));
      edit.marked.push_back(input);
    }
    if (!edit.marked.empty()) policy_.committed(edit);
  }

  /// Sets one entry of a node's metadata, which counts as no rewrite.
  void annotate(Node node, std::string_view key, std::string text) {
    Metadata metadata = node.metadata();
    metadata.insert_or_assign(std::string(key), std::move(text));
    graph_.set_metadata(node, std::move(metadata));
  }

  /// Shows `inspect` what `attempt` would do, unless the rule replaces nothing, and then forgets it. The policy is not
  /// asked and hears nothing. An error is the reason for which the rewrite would be declined.
  Status preview(FunctionRef<void(Rewrite&)> rule, FunctionRef<void(const Edit&, Rewrite&)> inspect) {
    Rewrite rewrite = begin_rewrite();
    rule(rewrite);
    Status status = rewrite.status();
    if (status && !rewrite.replacements_.empty()) {
      const Result<detail::CommitPlan> plan = detail::Commit(rewrite, contract_, is_subgraph_).plan();
      if (plan) inspect(plan->edit, rewrite);
      if (!plan) status = plan.error();
    }
    graph_.rollback(rewrite.start_);
    return status;
  }

  /// `order` holds all nodes and respects their `dependencies`. Writers of one storage then keep their order, so the
  /// analyses stay true.
  void reorder(std::span<const Node> order) { graph_.reorder(order); }

  /// Erases dead nodes, and the constants and frozen weights that nothing uses. Returns whether there were any.
  bool remove_unused() {
    const Edit edit{{}, {}, remove_dead_code(graph_)};
    bool any = !edit.removed.empty();
    for (const Value input : graph_.inputs()) any |= release_if_unused(input);
    if (any) policy_.committed(edit);
    return any;
  }

 private:
  /// Made when first needed, since most passes find nothing to do in most graphs.
  detail::Analyses& analyses() const {
    if (!analyses_)
      analyses_ =
          std::make_unique<detail::Analyses>(graph_, contract_.inputs_may_overlap || is_subgraph_, contract_.mode);
    return *analyses_;
  }

  Rewrite begin_rewrite() { return {graph_, contract_, analyses(), pieces_, policy_}; }

  Edit apply(detail::CommitPlan plan) {
    Edit& edit = plan.edit;
    StorageAnalysis& aliases = analyses().storage;
    detail::inherit_annotations(graph_, edit, plan.superseded);
    if (!plan.constants.empty()) mark_what_follows(plan.constants, edit);
    // Before the new nodes become users, since they may read a value that they replace.
    for (const auto& [from, to] : edit.replaced) {
      from.for_each_use([&](const Use& use) {
        if (use.user) edit.redirected.push_back(use.user);
      });
      graph_.replace_uses(from, to);
    }
    for (auto& [view, type] : plan.retyped) graph_.set_type(view, std::move(type));
    for (const Value constant : plan.constants) aliases.add_input(constant);
    for (const Node node : edit.added) {
      graph_.insert(node, plan.point);
      analyses().add_node(node);
      if (tracking_) tracking_->add_node(node);
    }
    for (const auto& [from, to] : edit.replaced) analyses().add_replacement(from, to);
    if (analyses().routes) analyses().routes->apply(plan.routes);

    std::vector<Node> erased;
    for (const Node node : edit.removed) {
      if (node == plan.superseded) {
        aliases.remove_node(node);
        graph_.erase(node);
      } else if (!detail::erase_if_unused(graph_, node, edit.replaced)) {
        continue;
      }
      erased.push_back(node);
    }
    edit.removed = std::move(erased);
    policy_.committed(edit);

    // At once, so that the steps of a long fold do not all stay in memory.
    for (const Value constant : plan.constants) release_if_unused(constant);
    for (const Node node : edit.removed) {
      for (const Value operand : node.operands()) release_if_unused(operand);
    }
    return std::move(edit);
  }

  bool release_if_unused(Value value) {
    const bool unused = !is_subgraph_ && value.input() && value.data_use_count() == 0 && constness().is_constant(value);
    if (!unused || !detail::erase_if_assertions(graph_, value.uses())) return false;
    graph_.erase_input(value);
    return true;
  }

  /// New constants follow the module to another dtype or device only if what they replace did.
  void mark_what_follows(const Values& constants, const Edit& edit) {
    bool follows_device = false;
    for (const Replacement& each : edit.replaced) {
      const detail::Motion motion = analyses().module_state().motion(each.from);
      if (motion.dtype != detail::DTypeMotion::stays) return;
      follows_device |= motion.follows_device;
    }
    const std::string mark(follows_device ? detail::follows_device : detail::follows_nothing);
    for (const Value constant : constants) {
      if (!follows_device || detail::may_have_gradient(constant.dtype()))
        graph_.set_metadata(constant, {{std::string(detail::follows_key), mark}});
    }
  }

  friend struct detail::AnalysesOf;

  Graph& graph_;
  Contract contract_;
  RewritePolicy& policy_;
  bool is_subgraph_;
  mutable detail::KeptAnalyses analyses_;
  detail::Pieces pieces_;
  std::optional<detail::GradientTracking> tracking_;
  Status status_;
};

/// What weft's own passes and driver may read, and hosts are not promised.
struct detail::AnalysesOf {
  static const ExactValues& exact_values(const Rewriter& rewriter) { return rewriter.analyses().exact_values(); }
  static const ExactValues& exact_values(const Rewrite& rw) { return rw.analyses_.exact_values(); }
  static const ModuleState& module_state(const Rewriter& rewriter) { return rewriter.analyses().module_state(); }
  static const ModuleState& module_state(const Rewrite& rw) { return rw.analyses_.module_state(); }
};

}  // namespace weft::inline v1
