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

/// A transaction. A rule builds new nodes and says which values they replace, and the graph stays as it is until
/// commit. Commit places the nodes and enforces the contract, so a rule holds only its own algebra.
/// A builder error declines the rewrite. The handles that a declined rewrite made must not be used again.
class Rewrite final : public Builder {
 public:
  /// `to` holds the same values as `from`. Its strides and storage may differ: commit sees to that.
  void replace(Value from, Value to);

  /// Replaces all results of a node.
  void replace(Node node, const Values& results);
  void replace(Node node, Value result);

  /// Replaces the only result of each of `nodes`.
  void replace(std::span<const Node> nodes, const Values& results);

  /// Calls the op of a node with one result again, on operands of the same strides. The result then has the same type,
  /// even where only a file could tell its layout, as that of a channels-last convolution.
  Value repeat(Node model, CallArgs args);

  /// For a new `add` or `sum`. In training, commit refuses one that would give two inputs their gradients in the same
  /// memory. This makes such a call again with its last operand times 1, and returns any other result as it is.
  Value with_gradients_apart(Value made);

  /// Gives up, and says why. Whatever was built is forgotten.
  template <class... Args>
  void decline(fmt::format_string<Args...> reason, Args&&... args) {
    fail(unsupported(reason, std::forward<Args>(args)...));
  }

  /// The same with an error. One of the kind `out_of_memory` also stops the pipeline, since going on would give another
  /// result on a larger machine.
  void decline(Error reason);

  /// For a rule that regroups the sums or products that give `result`, and so changes its rounding. An error is the
  /// reason why it must not: the contract forbids it, or the result decides something discrete, such as a comparison.
  Status may_reassociate(Value result) const;

  /// For a pass that would replace a node on constants with its results. An error is the reason why it must not: ATen
  /// could round the results differently, and they decide something discrete, such as a comparison.
  Status may_fold(Node node) const;

  /// Whether autograd tracks a value of the graph when grad mode is on.
  Tracked tracked(Value value) const;

  /// False for a value that would keep its dtype if a caller converted the module with `.half()` or `.to()`, as a plain
  /// tensor attribute does. It is always true in a graph that cannot be converted.
  bool follows_module_dtype(Value value) const;

  /// Whether the target can run an op.
  bool can_emit(std::string_view op_name) const;

  bool is_constant(Value value) const;
  bool is_constant(Node node) const;

  /// The storage of a constant graph input; no data for any other value.
  Bytes data(Value value) const { return value.input() && is_constant(value) ? value.input()->data : Bytes(); }

  /// Whether this rewrite made the value.
  bool is_staged(Value value) const { return value.id().index >= start_.values; }

  /// Of the graph as it is, without what this rewrite builds.
  const StorageAnalysis& storage() const;

  pass_helpers::Pieces& pieces() const { return pieces_; }

  const Contract& contract() const { return contract_; }

 private:
  friend class Rewriter;

  friend class detail::Commit;

  // A rewrite does not change how the graph is called.
  using Builder::input;
  using Builder::output;
  using Builder::parameter;

  Rewrite(Graph& target, const Contract& contract, detail::Analyses& analyses, pass_helpers::Pieces& pieces,
          const RewritePolicy& policy);
  void place(Node made) override;

  Graph::Checkpoint start_;
  const Contract& contract_;
  detail::Analyses& analyses_;
  /// Null outside training.
  detail::GradientRoutes* routes_;
  pass_helpers::Pieces& pieces_;
  const RewritePolicy& policy_;
  std::vector<Node> staged_;
  std::vector<Replacement> replacements_;
};

namespace pass_helpers {

/// A copy of `value`, with the strides of `model` if those are dense.
Value copy_like(Builder& b, Value model, Value value);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/rewrite_impl.hpp"
#endif
