#pragma once

#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/commit/annotations.hpp"
#include "weft/detail/rewrite/commit/commit.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

WEFT_INLINE Rewriter::Rewriter(Graph& graph, Contract contract, RewritePolicy& policy, bool is_subgraph)
    : graph_(graph), contract_(contract), policy_(policy), is_subgraph_(is_subgraph) {}

WEFT_INLINE Rewriter::~Rewriter() {}
WEFT_INLINE const StorageAnalysis& Rewriter::storage() const { return analyses().storage; }
WEFT_INLINE const Constness& Rewriter::constness() const { return analyses().constness; }

WEFT_INLINE bool Rewriter::can_emit(std::string_view op_name) const {
  const OpDef* op = graph_.context().find_op(op_name);
  return op && policy_.can_emit(*op);
}

WEFT_INLINE Tracked Rewriter::tracked(Value value) { return analyses().tracked(value); }
WEFT_INLINE Status Rewriter::may_fold(Node node) const { return analyses().may_fold(node); }
WEFT_INLINE bool Rewriter::follows_module_dtype(Value value) const { return analyses().follows_module_dtype(value); }

WEFT_INLINE std::optional<Edit> Rewriter::attempt(std::span<const Node> subjects, FunctionRef<void(Rewrite&)> rule) {
  if (!status_) return std::nullopt;
  Rewrite rewrite = begin_rewrite(pieces_);
  rule(rewrite);
  Status status = rewrite.status();
  if (status && !rewrite.replacements_.empty()) {
    Result<detail::CommitPlan> plan = detail::Commit(rewrite).plan();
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

WEFT_INLINE Status Rewriter::attempt_in_place(Node node, detail::LayoutAssumptions assumptions,
                                              FunctionRef<void(Rewrite&)> rule) {
  Rewrite rewrite = begin_rewrite(pieces_);
  rule(rewrite);
  Result<detail::CommitPlan> plan = detail::Commit(rewrite).plan_in_place(node, assumptions);
  Status status = plan ? policy_.approve(plan->edit, *this) : plan.error();
  if (status) {
    apply(*std::move(plan));
  } else {
    graph_.rollback(rewrite.start_);
  }
  return status;
}

WEFT_INLINE void Rewriter::remove_idle_write_backs() {
  const std::vector<Output> outputs = graph_.outputs();
  SideTable<ValueId, std::size_t> write_backs;
  // The targets of the write-backs, listed by origin, or by alias class if the origin may overlap other origins.
  SideTable<ValueId, Values> targets;
  const auto neighbours = [&](Value target) -> Values& {
    return targets[storage().is_located(target) ? storage().origin_of(target) : storage().storage_of(target)];
  };
  for (const Output& output : outputs) {
    if (!output.target) continue;
    ++write_backs[*output.value.get<Value>()];
    neighbours(output.target).push_back(output.target);
  }
  // A write-back whose target overlaps another target must stay, since it may overwrite what the other write-back
  // wrote.
  const auto is_alone = [&](Value target) {
    const auto overlaps = [&](Value other) { return possibly(storage().overlap(target, other)); };
    return neighbours(target).size() <= 1024 && std::ranges::count_if(neighbours(target), overlaps) <= 1;
  };
  Edit edit;
  std::vector<bool> is_idle;
  std::vector<Replacement> returned_views;
  for (const auto& [value, kind, target, metadata] : outputs) {
    // If a value is also returned, the caller gets the last input into which the value is copied. That input must not
    // change, so a value with several write-backs keeps them all.
    const Value source = value.value_or(Value());
    is_idle.push_back(target && write_backs.get(source) == 1 && storage().coincide(source, target) && is_alone(target));
    if (is_idle.back() && storage().is_output(source, OutputKind::user) && detail::object_of(source) != target)
      returned_views.push_back({source, target});
    if (is_idle.back()) edit.no_longer_written_back.push_back(target);
  }
  if (edit.no_longer_written_back.empty()) return;
  graph_.erase_outputs(is_idle);
  // With the write-back, the caller got the input itself and not a view of it, so the graph must now return the input.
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

  analyses_.reset();
  policy_.committed(edit);
}

WEFT_INLINE void Rewriter::mark(const Values& inputs, std::string_view key) {
  Edit edit;
  for (const Value input : inputs) {
    Metadata metadata = input.input()->metadata;
    if (!metadata.emplace(key, "true").second) continue;
    graph_.set_metadata(input, std::move(metadata));
    edit.marked.push_back(input);
  }
  if (!edit.marked.empty()) policy_.committed(edit);
}

WEFT_INLINE void Rewriter::annotate(Node node, std::string_view key, std::string text) {
  Metadata metadata = node.metadata();
  metadata.insert_or_assign(std::string(key), std::move(text));
  graph_.set_metadata(node, std::move(metadata));
}

WEFT_INLINE Status Rewriter::preview(FunctionRef<void(Rewrite&)> rule,
                                     FunctionRef<void(const Edit&, Rewrite&)> inspect) {
  Rewrite rewrite = begin_rewrite(pieces_);
  rule(rewrite);
  Status status = rewrite.status();
  if (status && !rewrite.replacements_.empty()) {
    const Result<detail::CommitPlan> plan = detail::Commit(rewrite).plan();
    if (plan) inspect(plan->edit, rewrite);
    if (!plan) status = plan.error();
  }
  graph_.rollback(rewrite.start_);
  return status;
}

WEFT_INLINE bool Rewriter::remove_unused(std::span<const Node> proved_checks) {
  Edit edit;
  for (const Node check : proved_checks) {
    if (!check.is_placed() || check.result_count() > 0 || check.effects().writes || is_barrier(check)) continue;
    graph_.erase(check);
    edit.removed.push_back(check);
  }
  std::ranges::copy(remove_dead_code(graph_), std::back_inserter(edit.removed));
  bool any = !edit.removed.empty();
  for (const Value input : graph_.inputs()) any |= release_if_unused(input);
  if (any) policy_.committed(edit);
  return any;
}

WEFT_INLINE bool Rewriter::remove_dead_writes() {
  const StorageAnalysis& aliases = storage();
  SideTable<ValueId, bool> is_read_later;
  for (const Output& output : graph_.outputs()) {
    output.value.for_each_leaf([&](const Arg& leaf) {
      if (leaf.get<Value>()) is_read_later[aliases.storage_of(*leaf.get<Value>())] = true;
    });
  }
  const auto is_needed = [&](Node node) {
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      if (node.access(i) == Access::write &&
          (aliases.facts(operand).external || is_read_later.get(aliases.storage_of(operand))))
        return true;
    }
    return node.effects().ordered || (node.effects().writes && !node.op().is_known());
  };
  Edit edit;
  const std::vector<Node> nodes = graph_.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!is_needed(*node) && detail::erase_if_unread(graph_, *node)) {
      edit.removed.push_back(*node);
      continue;
    }
    for (std::size_t i = 0; i < node->operand_count(); ++i) {
      if (node->access(i) != Access::metadata) is_read_later[aliases.storage_of(node->operand(i))] = true;
    }
  }
  if (edit.removed.empty()) return false;
  analyses_.reset();
  policy_.committed(edit);
  return true;
}

/// The analyses are computed on first use, since most passes find nothing to do in most graphs.
WEFT_INLINE detail::Analyses& Rewriter::analyses() const {
  if (!analyses_)
    analyses_ =
        std::make_unique<detail::Analyses>(graph_, contract_.inputs_may_overlap || is_subgraph_, contract_.mode);
  return *analyses_;
}

WEFT_INLINE Rewrite Rewriter::begin_rewrite(pass_helpers::Pieces& pieces) {
  return {graph_, contract_, analyses(), pieces, policy_, is_subgraph_};
}

/// Makes the changes that `plan` describes, updates the analyses, and tells the policy.
WEFT_INLINE Edit Rewriter::apply(detail::CommitPlan plan) {
  Edit& edit = plan.edit;
  StorageAnalysis& aliases = analyses().storage;
  detail::inherit_annotations(graph_, edit, plan.superseded);
  if (!plan.constants.empty()) mark_module_conversion(plan.constants, edit);
  // The uses are redirected before the new nodes are inserted, since a new node may read the value that it replaces.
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
  }
  analyses().add_replacements(edit);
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

  // Unused constants are erased at once, so that the intermediate results of a long fold do not all stay in memory.
  for (const Value constant : plan.constants) release_if_unused(constant);
  for (const Node node : edit.removed) {
    for (const Value operand : node.operands()) release_if_unused(operand);
  }
  return std::move(edit);
}

/// Erases `value` if it is a constant graph input that nothing reads, and returns whether the value was erased.
WEFT_INLINE bool Rewriter::release_if_unused(Value value) {
  const bool unused = !is_subgraph_ && value.input() && value.data_use_count() == 0 && constness().is_constant(value);
  if (!unused || !detail::erase_if_assertions(graph_, value.uses())) return false;
  graph_.erase_input(value);
  return true;
}

/// An unmarked constant follows the module to another dtype and device. If all the values that `edit` replaces keep
/// their dtype, this function marks the new `constants` to keep theirs too, and to follow the device only if a replaced
/// value does.
WEFT_INLINE void Rewriter::mark_module_conversion(const Values& constants, const Edit& edit) {
  bool follows_device = false;
  for (const Replacement& each : edit.replaced) {
    const detail::ModuleConversion conversion = analyses().module_state().conversion(each.from);
    if (conversion.dtype != detail::DTypeConversion::stays) return;
    follows_device |= conversion.follows_device;
  }
  const std::string mark(follows_device ? detail::device_mark : detail::nothing_mark);
  for (const Value constant : constants) {
    if (!follows_device || detail::may_have_gradient(constant.dtype()))
      graph_.set_metadata(constant, {{std::string(detail::follows_key), mark}});
  }
}

}  // namespace weft::inline v1
