// Ops that run a subgraph on explicit operands. The effects and the aliasing of such an op summarise those of its
// subgraphs.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/common.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

struct RegionSummary {
  bool writes_operands = false;
  bool ordered = false;
  /// Some result may share storage with an operand or with another result.
  bool shares = false;
};

inline void summarise(const Graph& body, RegionSummary& summary) {
  // Maps each value to the tensor, allocated in the body, whose storage the value uses. The entry is null if the
  // storage may come from anywhere else, such as an operand.
  SideTable<ValueId, ValueId> owner;
  for (Node node = body.first_node(); node; node = node.next()) {
    summary.ordered |= node.effects().ordered;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      summary.writes_operands |= node.access(i) == Access::write && !owner.get(node.operand(i));
    }
    for (const Value result : node.results()) {
      const ValueId found = result.base() ? owner.get(result.base()) : ValueId();
      owner[result] = result.aliasing() == Aliasing::fresh ? result.id() : found;
    }
  }
  SideTable<ValueId, bool> returned;
  for (const Output& output : body.outputs()) {
    const Value value = output.value.value_or(Value());
    if (!value || !value.type().has_storage()) continue;
    summary.shares |= !owner.get(value) || std::exchange(returned[owner.get(value)], true);
  }
}

inline Result<std::vector<Type>> region_results(const Call& call, const Graph& body) {
  const Arg::List& operands = call.arg("operands").items();
  const Values inputs = body.inputs();
  if (inputs.size() != operands.size()) return invalid("the subgraph takes {} operands", inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value operand = operands[i].value_or(Value());
    if (!operand) return unsupported("operand {} is a literal", i);
    if (types_conflict(call.type(operand), inputs[i].type())) {
      return invalid("operand {} is {}, but the subgraph takes {}", i, to_string(call.type(operand)),
                     to_string(inputs[i].type()));
    }
    if (strides_conflict(call.type(operand), inputs[i].type())) {
      return unsupported("operand {} does not have the strides that the subgraph expects", i);
    }
  }
  std::vector<Type> types;
  for (const Output& output : body.outputs()) {
    if (!output.value.get<Value>() || output.kind != OutputKind::user)
      return unsupported("an output of the subgraph is a literal, or is not a user output");
    types.push_back(output.value.get<Value>()->type());
  }
  return types;
}

inline Status infer_region(Call& call) {
  RegionSummary summary;
  std::optional<std::vector<Type>> types;
  for (const Arg& arg : call.args()) {
    if (!arg.get<Subgraph>()) continue;
    WEFT_ASSIGN(std::vector<Type> own, region_results(call, **arg.get<Subgraph>()));
    const auto alike = [](const Type& a, const Type& b) {
      const TensorMeta *x = a.tensor(), *y = b.tensor();
      return a == b || (x && y && x->dtype == y->dtype && x->sizes == y->sizes && same_strides(*x, *y));
    };
    if (types && !std::ranges::equal(*types, own, alike)) return unsupported("the branches return different types");
    types = std::move(own);
    summarise(**arg.get<Subgraph>(), summary);
  }
  if (summary.writes_operands) call.set_written("operands");
  if (summary.ordered) call.set_ordered();
  for (const Type& type : *types) {
    WEFT_TRY(call.exact_result(type, summary.shares && type.has_storage() ? Aliasing::anything : Aliasing::fresh));
  }
  return {};
}

inline void add_region_ops(OpTable& table) {
  OpDef op{.infer = infer_region, .family = OpFamily::region, .layout_use = LayoutUse::opaque};
  // Under autocast, ops have other dtypes than inference gives them, so passes must not rewrite the body.
  table.add(
      "higher_order.wrap_with_autocast(str device_type, DType? dtype, bool enabled, bool? cache_enabled, Graph body, "
      "Any[] operands)",
      op);
  op.rewritable_subgraphs = true;
  table.add("higher_order.wrap_with_set_grad_enabled(bool enabled, Graph body, Any[] operands)", op);
  table.add("higher_order.cond(Operand pred, Graph true_fn, Graph false_fn, Any[] operands)", op);
}

}  // namespace weft::inline v1::detail
