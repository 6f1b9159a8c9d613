// A pointwise op is one map.
#include "exec/reference/pointwise_call.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Whether loading an element of `dtype` as f32 or i64 gives the number that ATen computes with in `common`.
bool loads_as(DType dtype, DType common) {
  if (dtype == common || dtype == DType::boolean || common == DType::f32) return true;
  return !is_floating(common) && promote(dtype, common) == common;
}

bool lower_pointwise(Lowering& lowering, const KernelCall& call) {
  const PointwiseCall parts(call);
  const std::optional<Formula> formula = parts.formula();
  if (!formula || parts.common == DType::f64) return false;
  const bool is_integer = parts.is_integer();
  const auto& [name, arity, domain] = formulas::definition(*formula);
  if (domain == (is_integer ? formulas::Domain::real : formulas::Domain::bitwise)) return false;
  // A divisor that could be 0 is left to the reference kernel, which reports it.
  if (!is_floating(parts.common) && divides(*formula) && (parts.operands[1].view || parts.number<std::int64_t>(1) <= 0))
    return false;
  // ATen rounds this quotient to 16 bits before it truncates.
  if (formula == Formula::div_trunc && !is_integer && parts.common != DType::f32) return false;

  std::vector<MapOperand> operands;
  for (std::size_t k = 0; k < arity; ++k) {
    const std::optional<View>& view = parts.operands[k].view;
    if (!view) {
      operands.push_back(is_integer ? MapOperand(parts.number<std::int64_t>(k))
                                    : static_cast<float>(parts.number<double>(k)));
      continue;
    }
    const bool fits =
        is_computable(view->dtype) && (parts.operands[k].keeps_f32 || loads_as(view->dtype, parts.common));
    if (!fits || !may_run_in_any_order(*view, call.result())) return false;
    operands.emplace_back(*view);
  }
  // An op in place may have a narrower result than its operands, but an integer result of floats is not handled, nor
  // the reverse.
  const DType returned = call.result().dtype;
  if (returned != DType::boolean && (is_floating(returned) == is_integer || returned == DType::f64)) return false;
  lowering.map(*formula, call.result(), std::move(operands), is_integer);
  return true;
}

bool lower_glu(Lowering& lowering, const KernelCall& call) {
  if (!has_tuned_floats(call)) return false;
  const std::int64_t dim = *call.args[1].get<std::int64_t>(), half = call.result().sizes[dim];
  const View x = call.tensor(0);
  lowering.map(Formula::glu, call.result(), {x.narrowed(dim, 0, half), x.narrowed(dim, half, half)});
  return true;
}

bool lower_masked_fill(Lowering& lowering, const KernelCall& call) {
  const View &result = call.result(), self = call.tensor(0), mask = call.tensor(1);
  const std::optional<View> tensor = call.view(call.args[2]);
  const std::optional<MapOperand> value =
      tensor ? std::optional<MapOperand>(*tensor) : fill_operand(call.args[2], result.dtype);
  if (!value || result.dtype >= DType::f64 || mask.dtype != DType::boolean || !mask.broadcasts_to(result.sizes))
    return false;
  if (tensor && (tensor->dtype != result.dtype || tensor->rank() > 0 || tensor->storage == result.storage))
    return false;
  if (!may_run_in_any_order(self, result) || !may_run_in_any_order(mask, result)) return false;
  lowering.map(Formula::where, result, {mask, *value, self},
               !is_floating(result.dtype) && result.dtype != DType::boolean);
  return true;
}

}  // namespace

void add_tuned_pointwise(LowerTable& table) {
  for (const std::string& op : pointwise_ops()) table[op] = lower_pointwise;
  table["glu"] = lower_glu;
  table["masked_fill"] = lower_masked_fill;
}

}  // namespace weft::inline v1::detail
