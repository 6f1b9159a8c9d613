#include "exec/plan/decomposed_call.hpp"

#include "exec/plan/plan.hpp"
#include "weft/detail/ir/decomposer.hpp"
#include "weft/detail/ir/typical_sizes.hpp"

namespace weft::inline v1::detail {

bool lacks_kernel(Node node, HasKernel has_kernel) {
  if (!needs_kernel(node)) return false;
  // The members of a grouped pointwise op may call any pointwise op, which the argument `op` names.
  const OpDef* member =
      node.has_role(OpRole::grouped) ? node.context().find_op(node.arg("op").value_or(std::string())) : nullptr;
  return !has_kernel(node.context(), member ? *member : node.op());
}

Result<DecomposedCall> decompose_call(Node node, std::vector<Arg> args, TypeOf type_of, HasKernel has_kernel) {
  Graph graph(node.context());
  Builder b(graph);
  Values operands;
  std::map<ValueId, Value> inputs;
  for (Arg& arg : args) {
    arg.for_each_leaf([&](Arg& leaf) {
      const Value operand = leaf.value_or(Value());
      if (!operand) return;
      Value& input = inputs[operand];
      if (!input) input = b.input(operand.name(), type_of(operands.emplace_back(operand)));
      leaf = input;
    });
  }
  WEFT_TRY(b.status());
  WEFT_ASSIGN(const Node copy, graph.create(node.op(), {args.begin(), args.end()}));
  const auto take = [&](Node made) -> Result<Values> {
    if (lacks_kernel(made, has_kernel)) return unsupported("there is no kernel for {}", made.op().name);
    graph.insert(made);
    return made.results();
  };
  WEFT_ASSIGN(const Values results, Decomposer(graph, take).decompose(copy));
  if (results.size() != node.result_count()) return invalid("with these sizes the op has {} results", results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i] && node.result(i).use_count() > 0) return unsupported("there is no kernel for result {}", i);
    b.output(results[i]);
  }
  WEFT_TRY(b.status());
  return DecomposedCall{std::move(graph), std::move(operands)};
}

bool is_runnable(Node node, HasKernel has_kernel) {
  if (!lacks_kernel(node, has_kernel)) return true;
  if (!node.op().decompose) return false;
  std::map<ValueId, Type> types;
  for (const Value operand : node.operands()) {
    const TensorMeta meta = concrete(operand.meta(), [](const Symbol& symbol) { return typical_value(symbol); });
    // Only a plan knows such an operand, so it is the plan that reports a missing kernel.
    if (!operand.is_tensor() || !is_static(meta)) return true;
    types.emplace(operand, meta);
  }
  const auto type_of = [&](Value operand) -> const Type& { return types.at(operand); };
  return static_cast<bool>(decompose_call(node, node.args(), type_of, has_kernel));
}

}  // namespace weft::inline v1::detail
