// The transaction on which a rule builds new nodes, and states which values they replace.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "weft/analysis/constness.hpp"
#include "weft/analysis/gradients.hpp"
#include "weft/analysis/pieces.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/verify.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1 {

/// One transaction on a graph. A rule builds new nodes with the functions of `Builder`, and then calls `replace`.
///
///     // x * 2 = x + x, for the pattern op("aten.mul.Tensor", {"x", "factor"})
///     const auto add_to_itself = [](const Match& m, Rewrite& rw) {
///       if (m.arg("factor") != Arg(2)) return;
///       if (m["x"].dtype() != m.root().result().dtype()) return rw.decline("the product promotes its operand");
///       rw.replace(m.root(), rw.add(m["x"], m["x"]));
///     };
///
/// The new nodes are only staged: the graph stays as it is until the rule returns and the `Rewriter` commits the
/// rewrite. Commit places the nodes and enforces the `Contract`. It inserts a copy or declines wherever a write, a view
/// or a caller could observe the change, so a rule is responsible only for its own algebra. Commit also folds or
/// decomposes each new node that the target cannot run.
///
/// A builder error declines the rewrite, so a rule need not check each call. The nodes and values that a declined
/// rewrite made must not be used again.
class Rewrite final : public Builder {
 public:
  /// Makes all uses of `from` use `to` when the rewrite is committed. Does nothing if both are the same value.
  ///
  /// `from` must be a result of a node in the graph, and may be replaced only once. `to` must have the same dtype,
  /// sizes and device, and must not be replaced itself. Otherwise the rewrite is declined. The rule must ensure that
  /// both hold the same elements. Their strides and storage may differ, since commit deals with those.
  void replace(Value from, Value to);

  /// Replaces each result of `node` with the corresponding entry of `results`. Declines if the counts differ.
  void replace(Node node, const Values& results);

  /// Replaces the only result of `node`. Declines unless the node has exactly one result.
  void replace(Node node, Value result) { replace(node, Values{result}); }

  /// Replaces the only result of `nodes[i]` with `results[i]`, for each i. Declines if the counts differ, or unless
  /// each node has exactly one result.
  void replace(std::span<const Node> nodes, const Values& results);

  /// Calls the op of `model`, which must have one result, with new arguments. Returns the result, or null after an
  /// error.
  ///
  /// If the new operands have the same strides as those of `model`, the result gets the type of the result of `model`.
  /// That keeps a layout which inference cannot work out and only a model file recorded, such as the layout of a
  /// channels-last convolution. With other strides, the type is inferred as usual.
  Value repeat(Node model, CallArgs args);

  /// Returns a value equal to `made`, the result of a new `add` or `sum`, that keeps the gradients of inputs apart.
  ///
  /// In training, commit declines a node whose backward pass would give two inputs their gradients in the same memory.
  /// If the producer of `made` is such a node, this function repeats the call with the last operand multiplied by 1,
  /// which gives that operand a gradient of its own. Otherwise it returns `made`.
  Value with_gradients_apart(Value made);

  /// Builds nodes that the target can run in place of `node`, and returns a value for each result. The node is folded
  /// if commit would fold it, and is otherwise decomposed. It may be in the graph, or staged.
  ///
  /// The value is null for an unused result that the decomposition leaves out. If there are no such nodes, the function
  /// declines the rewrite and returns no values.
  Values legalize(Node node);

  /// Declines the rewrite, with a formatted reason. Everything that the rule has built is discarded.
  template <class... Args>
  void decline(fmt::format_string<Args...> reason, Args&&... args) {
    fail(unsupported(reason, std::forward<Args>(args)...));
  }

  /// Declines the rewrite, with an error as the reason.
  ///
  /// An error of the kind `out_of_memory` also stops the pipeline, because the optimised graph would otherwise depend
  /// on how much memory the machine has.
  void decline(Error reason) { fail(std::move(reason)); }

  /// Checks whether a rule may regroup the sums or products that compute `result`, which changes their rounding.
  ///
  /// Returns the reason as an error if the contract forbids regrouping, or if `result` decides something discrete, such
  /// as a comparison.
  Status may_reassociate(Value result) const;

  /// Checks whether a node with constant operands may be replaced by its precomputed results.
  ///
  /// Returns the reason as an error if ATen could round the results differently and they decide something discrete,
  /// such as a comparison.
  Status may_fold(Node node) const;

  /// Returns whether autograd tracks `value` when grad mode is on. The value must be in the graph, and not staged.
  Tracked tracked(Value value) const;

  /// Returns whether `value` would get the new dtype if a caller converted the module with `.half()` or `.to()`.
  ///
  /// A plain tensor attribute, for example, would not. Always returns true in a graph that cannot be converted.
  bool follows_module_dtype(Value value) const;

  /// Returns whether the context has an op with this name, and the target can run that op.
  bool can_emit(std::string_view op_name) const;

  /// Returns whether the rule may call `constant`. A subgraph cannot hold constants.
  bool can_add_constants() const { return !in_subgraph_; }
  /// Returns whether a placed or staged value is constant, as `Constness` defines it.
  bool is_constant(Value value) const;

  /// Returns whether a placed or staged node computes the same results in every call.
  bool is_constant(Node node) const;

  /// Returns the storage of a graph input that is constant. For any other value, the returned `Bytes` has no data.
  Bytes data(Value value) const { return value.input() && is_constant(value) ? value.input()->data : Bytes(); }

  /// Returns whether this rewrite made the value.
  bool is_staged(Value value) const { return value.id().index >= start_.values; }

  /// Returns the alias analysis of the graph, which does not include the nodes that this rewrite has staged.
  const StorageAnalysis& storage() const;

  /// Returns the rewriter's `Pieces`, which tells which piece of a tensor a value holds.
  pass_helpers::Pieces& pieces() const { return pieces_; }

  /// Returns the contract that commit enforces.
  const Contract& contract() const { return contract_; }

 private:
  friend class Rewriter;
  friend class detail::Commit;
  friend class detail::DryRun;
  friend class detail::Legality;
  friend class detail::Sharing;

  // These are private because a rewrite must not change the signature of the graph.
  using Builder::input;
  using Builder::output;
  using Builder::parameter;

  Rewrite(Graph& target, const Contract& contract, detail::Analyses& analyses, pass_helpers::Pieces& pieces,
          const RewritePolicy& policy, bool in_subgraph);
  void place(Node made) override;
  /// A subgraph's results must stay as they are, whatever the contract allows outside.
  bool has_free_outputs() const { return contract_.free_outputs && !in_subgraph_; }

  Graph::Checkpoint start_;
  const Contract& contract_;
  detail::Analyses& analyses_;
  pass_helpers::Pieces& pieces_;
  const RewritePolicy& policy_;
  bool in_subgraph_;
  std::vector<Node> staged_;
  std::vector<Replacement> replacements_;
  Values folded_;
};

namespace pass_helpers {

/// Builds a copy of `value` that has the strides of `model`. The two must have the same sizes.
///
/// The copy is contiguous if the strides of `model` are not dense, and is a plain `clone` if they are unspecified.
Value copy_like(Builder& b, Value model, Value value);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/rewrite_impl.hpp"
#endif
