// The part of commit that keeps a graph legal for its target. A new node that the target cannot run is folded if its
// operands are constant, and is otherwise decomposed. Only if neither works is the rewrite declined.
#pragma once

#include "weft/detail/ir/decomposer.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/commit/layout_changes.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

class Legality {
 public:
  /// With `is_dry_run`, the nodes that would be folded stay as they are, so that nothing is evaluated.
  explicit Legality(Rewrite& rewrite, bool is_dry_run = false) : rw_(rewrite), is_dry_run_(is_dry_run) {}

  /// Drops the staged nodes that no replacement needs, and makes the others legal.
  Status legalize() {
    WEFT_TRY(rw_.status());
    drop_unneeded(rw_.staged_, new_values());
    bool is_legal = true;
    for (const Node node : rw_.staged_) {
      if (rw_.policy_.is_legal(node)) continue;
      WEFT_TRY(check_replaceable(node));
      is_legal = false;
    }
    if (is_legal) return {};
    const auto take_or_note = [&](Node node) {
      Result<Values> results = take(node);
      if (!results && !decomposed_) decomposed_ = node;
      return results;
    };
    const Result<Values> values =
        Decomposer(rw_.mutable_graph(), take_or_note).offer(std::exchange(rw_.staged_, {}), new_values());
    WEFT_TRY(rw_.status());
    WEFT_TRY(values);
    for (std::size_t i = 0; i < values->size(); ++i) rw_.replacements_[i].to = (*values)[i];
    drop_unneeded(rw_.staged_, *values);
    return {};
  }

  /// See `Rewrite::legalize`.
  Result<Values> substitutes_for(Node node) {
    if (std::optional<Values> constants = fold(node)) return *std::move(constants);
    const auto take_node = [&](Node made) { return take(made); };
    return Decomposer(rw_.mutable_graph(), take_node).decompose(node);
  }

  /// Checks that the target can run all staged nodes, which by now include the copies that commit has added.
  Status check_staged() const {
    for (const Node node : rw_.staged_) {
      if (!rw_.policy_.is_legal(node)) return refusal(node);
    }
    return {};
  }

  /// Checks that decomposing has not undone the rewrite. A rule that turns `x * sigmoid(x)` into a `silu` which the
  /// target lacks would otherwise match again forever.
  Status check_progress(const Edit& edit) const {
    if (!decomposed_) return {};
    std::unordered_map<const OpDef*, std::int64_t> surplus;
    for (const Node node : edit.added) ++surplus[&node.op()];
    for (const Node node : edit.removed) {
      if (--surplus[&node.op()] < 0) return {};
    }
    return unsupported("{}, and its decomposition brings back the old nodes", refusal(decomposed_).message);
  }

  /// Returns a conflict for each value whose new type the target could not take in a node that it can run now.
  std::vector<LayoutChanges::Conflict> conflicts(const LayoutChanges& layouts) const {
    std::vector<LayoutChanges::Change> changes = layouts.changes();
    // A node reads its operands' types from the graph, so the graph has the new types while the target is asked.
    const auto swap_types = [&] {
      for (LayoutChanges::Change& change : changes)
        rw_.mutable_graph().set_type(change.value, std::exchange(change.type, change.value.type()));
    };
    std::map<NodeId, std::vector<std::size_t>> causes;
    for (const LayoutChanges::Change& change : changes) {
      change.value.for_each_use([&](const Use& use) {
        if (use.user) causes[use.user].push_back(change.cause);
      });
    }
    const auto is_legal = [&](NodeId user) { return rw_.policy_.is_legal(rw_.graph()[user]); };
    swap_types();
    std::erase_if(causes, [&](const auto& entry) { return is_legal(entry.first); });
    swap_types();
    std::vector<LayoutChanges::Conflict> found;
    for (const auto& [user, own] : causes) {
      if (!is_legal(user)) continue;
      const std::string reason = "the target could not run " + describe(rw_.graph()[user]) + " with the new layout";
      for (const std::size_t cause : own) found.push_back({cause, reason});
    }
    return found;
  }

 private:
  Values new_values() const {
    Values values;
    for (const Replacement& each : rw_.replacements_) values.push_back(each.to);
    return values;
  }

  Error refusal(Node node) const {
    if (!rw_.policy_.can_emit(node.op())) return unsupported("the target has no {}", node.op().name);
    return unsupported("the target cannot run {} with these arguments", node.op().name);
  }

  /// Checks that something else may stand in for an illegal node that the rule has built.
  Status check_replaceable(Node node) const {
    // A rule builds a fused op so that it runs as a whole. Its parts are what the rule began with.
    if (node.op().is_fused()) return refusal(node);
    // ATen does not fix the order in which a product adds, but it does round a 16-bit product only once.
    if (is_exact(node) || (node.op().family == OpFamily::gemm && node.result().dtype() >= DType::f32)) return {};
    const auto may_round = [&](const Replacement& each) { return static_cast<bool>(rw_.may_reassociate(each.from)); };
    if (!may_round_) may_round_ = std::ranges::all_of(rw_.replacements_, may_round);
    return *may_round_ ? Status() : refusal(node);
  }

  Result<Values> take(Node node) {
    if (!rw_.policy_.is_legal(node)) {
      rw_.analyses_.constness.add_node(node);
      std::optional<Values> constants = fold(node);
      return constants ? Result<Values>(*std::move(constants)) : refusal(node);
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value written = node.access(i) == Access::write ? storage_root(node.operand(i)) : Value();
      if (written.input() && rw_.is_staged(written))
        return unsupported("a new {} would write a constant", node.op().name);
    }
    rw_.place(node);
    return node.results();
  }

  std::optional<Values> fold(Node node) {
    if (!rw_.policy_.folds_constants() || !rw_.can_add_constants() || !rw_.is_constant(node)) return std::nullopt;
    if (is_dry_run_) {
      rw_.place(node);
      return node.results();
    }
    Values constants = rw_.policy_.fold(node, rw_);
    if (constants.empty() || constants.size() != node.result_count()) return std::nullopt;
    for (std::size_t i = 0; i < constants.size(); ++i) {
      // A view of an old weight takes no new bytes.
      const Value root = pass_helpers::walk_back(node.result(i), &is_view);
      if (!root.input() || rw_.is_staged(root)) rw_.folded_.push_back(constants[i]);
    }
    return constants;
  }

  static bool is_view(Value value) { return value.aliasing() == Aliasing::view; }

  Rewrite& rw_;
  bool is_dry_run_;
  /// The first node that `legalize` has decomposed, or null.
  Node decomposed_;
  /// Whether all replaced values may be rounded differently, once that is known.
  mutable std::optional<bool> may_round_;
};

inline Result<Values> legal_substitutes(Rewrite& rw, Node node) { return Legality(rw).substitutes_for(node); }

}  // namespace weft::inline v1::detail
