#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "weft/analysis/gradients.hpp"
#include "weft/rewrite/dead_code.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1 {

/// Runs rewrites on one graph, as transactions, and keeps the analyses that they need up to date. Nothing else may
/// edit the graph while it lives.
class Rewriter {
 public:
  /// A subgraph's operands may overlap and its results must stay as they are, whatever the contract allows outside.
  Rewriter(Graph& graph, Contract contract, RewritePolicy& policy, bool is_subgraph = false);
  Rewriter(const Rewriter&) = delete;
  ~Rewriter();

  const Graph& graph() const { return graph_; }
  const Contract& contract() const { return contract_; }
  const StorageAnalysis& storage() const;
  const Constness& constness() const;
  RewritePolicy& policy() const { return policy_; }
  pass_helpers::Pieces& pieces() { return pieces_; }
  std::unique_ptr<detail::Analyses>& kept_analyses();
  bool is_subgraph() const { return is_subgraph_; }
  /// An error if a rule has run out of memory. All later attempts then do nothing.
  Status status() const { return status_; }

  /// Whether the target can run an op.
  bool can_emit(std::string_view op_name) const;
  Tracked tracked(Value value);

  /// For a pass that would replace a node on constants with its results. An error is the reason why it must not: ATen
  /// could round the results differently, and they decide something discrete, such as a comparison.
  Status may_fold(Node node) const;

  /// Lets `rule` stage a rewrite of `subjects`, and commits it if it keeps the contract and the policy approves.
  /// Otherwise the graph is as it was, and the policy hears why. A rule that replaces nothing passes in silence.
  std::optional<Edit> attempt(std::span<const Node> subjects, FunctionRef<void(Rewrite&)> rule);

  /// For `detail::InPlaceAnalysis`: the same for a rule that replaces all results of `node`, and may write existing
  /// values. An error is the reason to decline, of which the policy does not hear.
  Status attempt_in_place(Node node, detail::LayoutAssumptions assumptions, FunctionRef<void(Rewrite&)> rule);

  /// Erases the mutation outputs whose value already lies where it would be copied. The analyses start afresh.
  void remove_idle_write_backs();

  /// Sets `key` to "true" in the metadata of those of the inputs that lack it.
  void mark(const Values& inputs, std::string_view key);

  /// Sets one entry of a node's metadata, which counts as no rewrite.
  void annotate(Node node, std::string_view key, std::string text);

  /// Shows `inspect` what `attempt` would do, unless the rule replaces nothing, and then forgets it. The policy is not
  /// asked and hears nothing. An error is the reason for which the rewrite would be declined.
  Status preview(FunctionRef<void(Rewrite&)> rule, FunctionRef<void(const Edit&, Rewrite&)> inspect);

  /// `order` holds all nodes and respects their `dependencies`. Writers of one storage then keep their order, so the
  /// analyses stay true.
  void reorder(std::span<const Node> order);

  /// Erases dead nodes, and the constants and frozen weights that nothing uses. Returns whether there were any.
  bool remove_unused();

 private:
  detail::Analyses& analyses() const;
  Rewrite begin_rewrite();
  Edit apply(detail::CommitPlan plan);
  bool release_if_unused(Value value);
  void mark_what_follows(const Values& constants, const Edit& edit);

  friend class detail::GroupSearch;

  Graph& graph_;
  Contract contract_;
  RewritePolicy& policy_;
  bool is_subgraph_;
  mutable std::unique_ptr<detail::Analyses> analyses_;
  pass_helpers::Pieces pieces_;

  Status status_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/rewriter_impl.hpp"
#endif
