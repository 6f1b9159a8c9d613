// Runs rewrites on a graph as transactions. A pass makes all its changes through a `Rewriter`.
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

/// Runs rewrites on one graph as transactions, and keeps the analyses that they need up to date.
///
/// A pass gets its rewriter as `PassContext::rewriter`. Most passes hand it to `apply_rules` or `apply_fusion`, but a
/// pass may also walk the graph itself:
///
///     for (const Node node : rewriter.graph().nodes()) {
///       if (!node.is_placed() || !node.is("aten.clone")) continue;  // An earlier rewrite may have erased the node.
///       rewriter.attempt({&node, 1}, [&](Rewrite& rw) { rw.replace(node, node.operand(0)); });
///     }
///
/// This loop removes only the clones that are safe to remove, since `attempt` declines the other rewrites.
///
/// Nothing else may edit the graph while the rewriter exists.
class Rewriter {
 public:
  /// Makes a rewriter for `graph`. Both `graph` and `policy` must outlive the rewriter.
  ///
  /// Set `is_subgraph` if the graph is the body of another node. Whatever `contract` allows, the inputs of a subgraph
  /// are assumed to overlap, and its outputs keep their strides and their aliasing.
  Rewriter(Graph& graph, Contract contract, RewritePolicy& policy, bool is_subgraph = false);

  /// A rewriter cannot be copied.
  Rewriter(const Rewriter&) = delete;

  /// Discards the analyses. The committed rewrites stay in the graph.
  ~Rewriter();

  /// Returns the graph that is being rewritten.
  const Graph& graph() const { return graph_; }

  /// Returns the contract that every rewrite must keep.
  const Contract& contract() const { return contract_; }

  /// Returns the alias analysis of the graph. The analysis is computed on first use, and updated by each commit.
  const StorageAnalysis& storage() const;

  /// Returns the analysis of which values are constant. The analysis is computed on first use, and kept up to date.
  const Constness& constness() const;

  /// Returns the policy that approves rewrites and is told their outcomes.
  RewritePolicy& policy() const { return policy_; }

  /// Returns the `Pieces` of the graph, which tells which piece of a tensor a value holds.
  pass_helpers::Pieces& pieces() { return pieces_; }

  /// For weft's own use: gives access to the cached analyses, so that a pipeline can carry them from pass to pass.
  std::unique_ptr<detail::Analyses>& kept_analyses() { return analyses_; }

  /// Returns whether the graph is the body of another node.
  bool is_subgraph() const { return is_subgraph_; }

  /// Returns an error if a rule has run out of memory. From then on, `attempt` does nothing.
  Status status() const { return status_; }

  /// Returns whether the context has an op with this name, and the target can run that op.
  bool can_emit(std::string_view op_name) const;

  /// Returns whether autograd tracks `value` when grad mode is on.
  Tracked tracked(Value value);

  /// Returns what `Rewrite::follows_module_dtype` would return.
  bool follows_module_dtype(Value value) const;

  /// Checks whether a node with constant operands may be replaced by its precomputed results.
  ///
  /// Returns the reason as an error if ATen could round the results differently and they decide something discrete,
  /// such as a comparison.
  Status may_fold(Node node) const;

  /// Calls `rule` to stage a rewrite, and commits the rewrite if it keeps the contract and the policy approves it.
  ///
  /// Returns the committed edit. If the rewrite is declined, returns none, leaves the graph unchanged, and passes the
  /// reason to the policy together with `subjects`, the nodes that the rule tried to rewrite. If the rule neither
  /// replaces a value nor declines, returns none and tells the policy nothing. Running out of memory is reported
  /// through `status`, and not to the policy.
  std::optional<Edit> attempt(std::span<const Node> subjects, FunctionRef<void(Rewrite&)> rule);

  /// For weft's own use: like `attempt`, for a rule that replaces all results of `node` and may write existing values.
  ///
  /// The caller must have proved those writes legal. If the rewrite is declined, the reason is returned as an error,
  /// and the policy is not told. Passes use `InPlaceRewriter` instead.
  Status attempt_in_place(Node node, detail::LayoutAssumptions assumptions, FunctionRef<void(Rewrite&)> rule);

  /// Erases each mutation output whose value already lies in the memory of the input to which it would be copied.
  ///
  /// If any output is erased, the analyses are discarded, so references from `storage` and `constness` become invalid.
  void remove_idle_write_backs();

  /// Sets `key` to "true" in the metadata of each of `inputs` that does not have the key yet.
  ///
  /// All of `inputs` must be graph inputs. If any of them changes, the policy is told of one edit.
  void mark(const Values& inputs, std::string_view key);

  /// Sets `key` to `text` in the node's metadata. This does not count as a rewrite, and the policy is not told.
  void annotate(Node node, std::string_view key, std::string text);

  /// Stages and checks a rewrite as `attempt` does, passes the resulting edit to `inspect`, and then discards the
  /// rewrite.
  ///
  /// Returns the reason as an error if the rule or commit declines. `inspect` is not called in that case, nor if the
  /// rule replaces nothing. The policy is neither asked for approval nor told of the outcome.
  Status preview(FunctionRef<void(Rewrite&)> rule, FunctionRef<void(const Edit&, Rewrite&)> inspect);

  /// Puts the graph's nodes into the given order.
  ///
  /// `order` must hold every node once, and must respect the edges that `dependencies` returns. The writers of each
  /// storage then keep their order, so the analyses stay valid.
  void reorder(std::span<const Node> order) { graph_.reorder(order); }

  /// Erases the dead nodes, and the constants and frozen weights that nothing uses. Returns whether it erased any.
  ///
  /// The nodes in `proved_checks` are erased first. They must be assertions of the graph that cannot fail. A node that
  /// has results, writes, or is a barrier is no assertion, and stays.
  bool remove_unused(std::span<const Node> proved_checks = {});

  /// Erases the dead nodes, counting as dead a node whose only effect is to write temporaries that nothing reads
  /// afterwards. Returns whether it erased any.
  ///
  /// If any node is erased, the analyses are discarded, so references from `storage` and `constness` become invalid.
  bool remove_dead_writes();

 private:
  detail::Analyses& analyses() const;
  Rewrite begin_rewrite(pass_helpers::Pieces& pieces);
  Edit apply(detail::CommitPlan plan);
  bool release_if_unused(Value value);
  void mark_module_conversion(const Values& constants, const Edit& edit);

  friend class detail::DryRun;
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
