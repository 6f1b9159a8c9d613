#pragma once

#include "weft/detail/ir/strides.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/commit/legality.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1 {
namespace detail {

// Without WEFT_COMPILED, this header may be read before the rest of legality.hpp, which includes it.
inline Result<Values> legal_substitutes(Rewrite& rw, Node node);  // NOLINT(readability-redundant-declaration)

}  // namespace detail

WEFT_INLINE void Rewrite::replace(Value from, Value to) {
  if (!graph().owns(from) || !graph().owns(to))
    return fail(invalid("a replaced value or its replacement is null, or belongs to another graph"));
  if (from != to) replacements_.push_back({from, to});
}

WEFT_INLINE void Rewrite::replace(Node node, const Values& results) {
  if (results.size() != node.result_count())
    return fail(invalid("{} has {} results, but {} replacements were given", describe(node), node.result_count(),
                        results.size()));
  for (std::size_t i = 0; i < results.size(); ++i) replace(node.result(i), results[i]);
}

WEFT_INLINE void Rewrite::replace(std::span<const Node> nodes, const Values& results) {
  if (results.size() != nodes.size())
    return fail(invalid("{} replacement values were given for {} nodes", results.size(), nodes.size()));
  for (std::size_t i = 0; i < nodes.size(); ++i) replace(nodes[i], results[i]);
}

WEFT_INLINE Value Rewrite::repeat(Node model, CallArgs args) {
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

WEFT_INLINE Value Rewrite::with_gradients_apart(Value made) {
  const Node node = made.producer();
  if (!ok() || !node || !analyses_.routes || !analyses_.routes->shares(node) || !is_floating(made.dtype())) return made;
  const Value last = node.operand(node.operand_count() - 1);
  std::vector<Arg> args = node.args();
  *std::find(args.rbegin(), args.rend(), Arg(last)) = mul(last, 1);
  return (*this)(node.op().name, {args.begin(), args.end()});
}

WEFT_INLINE Values Rewrite::legalize(Node node) {
  if (!graph().owns(node)) fail(invalid("the node to legalize is null, or belongs to another graph"));
  if (!ok()) return {};
  Result<Values> results = detail::legal_substitutes(*this, node);
  if (!results) fail(results.error());
  return ok() ? *std::move(results) : Values();
}

WEFT_INLINE Status Rewrite::may_reassociate(Value result) const {
  if (!contract_.may_reassociate) return unsupported("it would reassociate arithmetic");
  const Node discontinuity = analyses_.exact_values().discontinuous_user(result);
  return discontinuity ? unsupported("rounding {} differently could change the result of {}", describe(result),
                                     describe(discontinuity))
                       : Status();
}

WEFT_INLINE Status Rewrite::may_fold(Node node) const { return analyses_.may_fold(node); }
WEFT_INLINE Tracked Rewrite::tracked(Value value) const { return analyses_.tracked(value); }
WEFT_INLINE bool Rewrite::follows_module_dtype(Value value) const { return analyses_.follows_module_dtype(value); }

WEFT_INLINE bool Rewrite::can_emit(std::string_view op_name) const {
  const OpDef* op = graph().context().find_op(op_name);
  return op && policy_.can_emit(*op);
}

WEFT_INLINE bool Rewrite::is_constant(Value value) const { return analyses_.constness.is_constant(value); }
WEFT_INLINE bool Rewrite::is_constant(Node node) const { return analyses_.constness.is_constant(node); }
WEFT_INLINE const StorageAnalysis& Rewrite::storage() const { return analyses_.storage; }

WEFT_INLINE Rewrite::Rewrite(Graph& target, const Contract& contract, detail::Analyses& analyses,
                             pass_helpers::Pieces& pieces, const RewritePolicy& policy, bool in_subgraph)
    : Builder(target),
      start_(target.checkpoint()),
      contract_(contract),
      analyses_(analyses),
      pieces_(pieces),
      policy_(policy),
      in_subgraph_(in_subgraph) {}

WEFT_INLINE void Rewrite::place(Node made) {
  staged_.push_back(made);
  analyses_.constness.add_node(made);
  if (analyses_.routes) analyses_.routes->add_node(made);
}

namespace pass_helpers {

WEFT_INLINE Value copy_like(Builder& b, Value model, Value value) {
  const std::optional<Dims> order = detail::dense_order(model.meta());
  if (!model.meta().layout) return b.clone(value);
  if (!order || is_contiguous(model.meta())) return b.contiguous_copy(value);
  const Dims outermost_first(order->rbegin(), order->rend());
  Dims back(order->size());
  for (std::size_t i = 0; i < back.size(); ++i) back[outermost_first[i]] = static_cast<std::int64_t>(i);
  return b.permute(b.contiguous_copy(b.permute(value, outermost_first)), back);
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
