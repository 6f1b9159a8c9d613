#pragma once

#include <string>
#include <vector>

#include "weft/analysis/constness.hpp"
#include "weft/detail/analysis/gradient_routes.hpp"
#include "weft/detail/analysis/pieces.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/verify.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1 {

namespace detail {
class Commit;
}

/// A transaction. A rule builds new nodes and says which values they replace, and the graph stays as it is until
/// commit. Commit places the nodes and enforces the contract, so a rule holds only its own algebra.
/// A builder error declines the rewrite. The handles that a declined rewrite made must not be used again.
class Rewrite final : public Builder {
 public:
  /// `to` holds the same values as `from`. Its strides and storage may differ: commit sees to that.
  void replace(Value from, Value to) {
    if (!graph().owns(from) || !graph().owns(to)) return fail(invalid("a replacement is null or of another graph"));
    if (from != to) replacements_.push_back({from, to});
  }

  /// Replaces all results of a node.
  void replace(Node node, const Values& results) {
    if (results.size() != node.result_count())
      return fail(invalid("{} has {} results", describe(node), node.result_count()));
    for (std::size_t i = 0; i < results.size(); ++i) replace(node.result(i), results[i]);
  }
  void replace(Node node, Value result) { replace(node, Values{result}); }

  /// Replaces the only result of each of `nodes`.
  void replace(std::span<const Node> nodes, const Values& results) {
    if (results.size() != nodes.size()) return fail(invalid("{} values for {} nodes", results.size(), nodes.size()));
    for (std::size_t i = 0; i < nodes.size(); ++i) replace(nodes[i], results[i]);
  }

  /// Calls the op of a node with one result again, on operands of the same strides. The result then has the same type,
  /// even where only a file could tell its layout, as that of a channels-last convolution.
  Value repeat(Node model, CallArgs args) {
    const auto same_layout = [](const Arg& a, const Arg& b) {
      const Value x = a.value_or(Value()), y = b.value_or(Value());
      return !x || !y || !x.is_tensor() || !y.is_tensor() || x.rank() < 2 ||
             (x.meta().layout && y.meta().layout && x.meta().layout->strides == y.meta().layout->strides);
    };
    if (!ok() || !std::ranges::equal(model.args(), args, same_layout, {}, &CallArg::value))
      return (*this)(model.op().name, std::move(args));
    const std::vector<Type> declared{model.result().type()};
    const Result<Node> made = mutable_graph().create(model.op(), std::move(args), &declared);
    made ? place(*made) : fail(made.error());
    return made ? made->result() : Value();
  }

  /// For a new `add` or `sum`. In training, commit refuses one that would give two inputs their gradients in the same
  /// memory. This makes such a call again with its last operand times 1, and returns any other result as it is.
  Value with_gradients_apart(Value made) {
    const Node node = made.producer();
    if (!ok() || !node || !routes_ || !routes_->shares(node) || !is_floating(made.dtype())) return made;
    const Value last = node.operand(node.operand_count() - 1);
    std::vector<Arg> args = node.args();
    *std::find(args.rbegin(), args.rend(), Arg(last)) = mul(last, 1);
    return (*this)(node.op().name, {args.begin(), args.end()});
  }

  /// Gives up, and says why. Whatever was built is forgotten.
  template <class... Args>
  void decline(fmt::format_string<Args...> reason, Args&&... args) {
    fail(unsupported(reason, std::forward<Args>(args)...));
  }

  /// The same with an error. One of the kind `out_of_memory` also stops the pipeline, since going on would give another
  /// result on a larger machine.
  void decline(Error reason) { fail(std::move(reason)); }

  /// For a rule that regroups the sums or products that give `result`, and so changes its rounding. An error is the
  /// reason why it must not: the contract forbids it, or the result decides something discrete, such as a comparison.
  Status may_reassociate(Value result) const {
    if (!contract_.may_reassociate) return unsupported("it would reassociate arithmetic");
    const Node decider = analyses_.exact_values().decider(result);
    return decider ? unsupported("another rounding of {} could tip {}", describe(result), describe(decider)) : Status();
  }

  /// Whether the target can run an op.
  bool can_emit(std::string_view op_name) const { return detail::can_emit(policy_, graph(), op_name); }

  bool is_constant(Value value) const { return analyses_.constness.is_constant(value); }
  bool is_constant(Node node) const { return analyses_.constness.is_constant(node); }

  /// The storage of a constant graph input; no data for any other value.
  Bytes data(Value value) const { return value.input() && is_constant(value) ? value.input()->data : Bytes(); }

  /// Whether this rewrite made the value.
  bool is_staged(Value value) const { return value.id().index >= start_.values; }

  /// Of the graph as it is, without what this rewrite builds.
  const StorageAnalysis& storage() const { return analyses_.storage; }

  detail::Pieces& pieces() const { return pieces_; }

  const Contract& contract() const { return contract_; }

 private:
  friend class Rewriter;
  friend struct detail::AnalysesOf;
  friend class detail::Commit;

  // A rewrite does not change how the graph is called.
  using Builder::input;
  using Builder::output;
  using Builder::parameter;

  Rewrite(Graph& target, const Contract& contract, detail::Analyses& analyses, detail::Pieces& pieces,
          const RewritePolicy& policy)
      : Builder(target),
        start_(target.checkpoint()),
        contract_(contract),
        analyses_(analyses),
        routes_(analyses.routes.get()),
        pieces_(pieces),
        policy_(policy) {}

  void place(Node made) override {
    staged_.push_back(made);
    analyses_.constness.add_node(made);
    if (routes_) routes_->add_node(made);
  }

  Graph::Checkpoint start_;
  const Contract& contract_;
  detail::Analyses& analyses_;
  /// Null outside training.
  detail::GradientRoutes* routes_;
  detail::Pieces& pieces_;
  const RewritePolicy& policy_;
  std::vector<Node> staged_;
  std::vector<Replacement> replacements_;
};

}  // namespace weft::inline v1
