// Elementwise ops, one row each. Most rows also make an in-place twin.
#pragma once

#include <cmath>
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

enum class ResultDType {
  promoted,  ///< That of the operands together.
  floating,  ///< The same, but the default dtype in place of an integer or bool.
  boolean,
  first,  ///< That of the first operand.
};

/// The arguments that take part in promotion.
inline std::vector<const Arg*> promoting_operands(const Call& call) {
  std::vector<const Arg*> operands;
  for (const std::string_view name :
       {"self", "other", "exponent", "min", "max", "tensor1", "tensor2", "end", "weight"}) {
    if (call.has(name)) operands.push_back(&call.arg(name));
  }
  return operands;
}

/// `common` is the dtype in which the op computes.
inline std::optional<Layout> pointwise_layout(const Call& call, const Sizes& sizes, DType common) {
  const std::string& name = call.op().name;
  if (name == "aten.pow.Scalar") return contiguous_layout(sizes);  // However the exponents lie.
  std::vector<const TensorMeta*> operands = call.tensors();
  if (name == "aten.rsub.Tensor") std::ranges::reverse(operands);  // It is a `sub`, of the two swapped.

  // The CPU's kernels first convert an operand of another dtype, as `where` does on any device. The copy is dense, so
  // it has an opinion on dimensions along which the operand is expanded.
  const bool is_where = call.has("condition"), converts = is_where || call.device() == Device{};
  std::vector<TensorMeta> copies;
  for (std::size_t i = is_where ? 1 : 0; converts && i < operands.size(); ++i) {
    const TensorMeta* operand = operands[i];
    if (operand->dtype == common || is_dense(*operand)) continue;
    copies.reserve(operands.size());
    copies.push_back({common, operand->sizes, elementwise_layout(operand->sizes, {operand})});
    operands[i] = &copies.back();
  }
  return elementwise_layout(sizes, operands);
}

inline Status infer_pointwise(Call& call, ResultDType rule) {
  if (call.tensors().empty()) return unsupported("no operand is a tensor");
  Sizes sizes;
  for (const TensorMeta* operand : call.tensors()) {
    WEFT_ASSIGN(sizes, broadcast(std::move(sizes), operand->sizes));
  }
  if (call.op().params[0].written) {
    if (sizes_conflict(sizes, call.self().sizes)) return invalid("the result {} does not fit self", to_string(sizes));
    return call.view(call.self());
  }
  DType dtype = promoted_dtype(call, promoting_operands(call));
  if (dtype == DType::boolean && (call.has("exponent") || call.op().name == "aten.square"))
    return unsupported("PyTorch is of two minds about this dtype");
  if (rule == ResultDType::floating && !is_floating(dtype) && !call.has("rounding_mode")) dtype = call.default_dtype();
  std::optional<Layout> layout = pointwise_layout(call, sizes, dtype);
  if (rule == ResultDType::boolean) dtype = DType::boolean;
  if (rule == ResultDType::first) dtype = call.self().dtype;
  return call.result({dtype, std::move(sizes), std::move(layout), call.device()});
}

/// With another `alpha`, a processor may or may not fuse the product into the sum. Devices other than the CPU divide by
/// a number through its reciprocal, and each has its own way with half-precision operands.
inline bool is_exact_arithmetic(Node call) {
  const bool divides = call.op().name.find("div") != std::string::npos;
  const bool is_portable = !divides && call.result().dtype() >= DType::f32;
  return call.arg("alpha").number().value_or(1) == 1 && (is_portable || call.result().meta().device == Device{});
}

/// ATen's kernels disagree on whether a NaN bound makes every element NaN.
inline bool has_no_nan_bound(Node call) {
  return std::ranges::none_of(call.args(), [](const Arg& arg) { return std::isnan(arg.number().value_or(0)); });
}

/// `name` has no namespace, and may have an overload, as in "add.Tensor".
inline OpDef pointwise_op(std::string_view name, ResultDType rule) {
  const auto is_one_of = [base = name.substr(0, name.find('.'))](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, base) > 0;
  };
  OpDef op{.infer = [rule](Call& call) { return infer_pointwise(call, rule); }, .family = OpFamily::pointwise};
  const bool rounds = is_one_of({"floor", "ceil", "trunc", "round", "frac", "sign"}),
             divides = is_one_of({"floor_divide", "remainder", "fmod"}) || name.ends_with("_mode");
  const bool compares = is_one_of({"eq", "ne", "lt", "le", "gt", "ge", "logical_not", "logical_and", "logical_or",
                                   "logical_xor", "threshold", "hardshrink"});
  if (rounds || divides || compares) op.is_discontinuous = every_call;
  if (rounds || compares || rule == ResultDType::boolean ||
      is_one_of({"abs", "neg", "relu", "relu6", "maximum", "minimum", "max", "min", "where", "nan_to_num"}))
    op.is_exact = every_call;
  if (is_one_of({"clamp", "clamp_min", "clamp_max", "hardtanh"})) op.is_exact = has_no_nan_bound;
  if (is_one_of({"add", "sub", "rsub", "mul", "div", "square", "reciprocal", "floor_divide"}))
    op.is_exact = is_exact_arithmetic;
  return op;
}

inline void add_pointwise(OpTable& table, std::string_view name, std::string_view params, ResultDType rule,
                          bool has_twin = true) {
  OpDef op = pointwise_op(name, rule);
  if (has_twin) return table.add_twins(fmt::format("aten.{}", name), params, std::move(op));
  table.add(fmt::format("aten.{}(Tensor self{})", name, params), std::move(op));
}

inline void add_rarer_pointwise_ops(OpTable& fallbacks) {
  using enum ResultDType;
  for (const char* name : {"acos", "asin", "acosh", "asinh", "atanh", "erfc", "lgamma"})
    add_pointwise(fallbacks, name, "", floating);
  for (const char* name : {"isnan", "isinf", "isfinite"}) add_pointwise(fallbacks, name, "", boolean, false);
  for (const char* name : {"logical_and", "logical_or", "logical_xor"})
    add_pointwise(fallbacks, name, ", Tensor other", boolean);
  for (const std::string name : {"remainder", "fmod", "bitwise_xor"}) {
    add_pointwise(fallbacks, name + ".Tensor", ", Operand other", promoted);
    add_pointwise(fallbacks, name + ".Scalar", ", Scalar other", promoted);
  }
  add_pointwise(fallbacks, "floor_divide", ", Operand other", promoted, false);
  add_pointwise(fallbacks, "clamp.Tensor", ", Tensor? min=None, Tensor? max=None", promoted);
  add_pointwise(fallbacks, "atan2", ", Tensor other", floating);
  add_pointwise(fallbacks, "max.other", ", Tensor other", promoted, false);
  add_pointwise(fallbacks, "min.other", ", Tensor other", promoted, false);
  add_pointwise(fallbacks, "selu", "", first);
  add_pointwise(fallbacks, "celu", ", Scalar alpha=1.0", first);
  add_pointwise(fallbacks, "threshold", ", Scalar threshold, Scalar value", first);
  add_pointwise(fallbacks, "hardshrink", ", Scalar lambd=0.5", first, false);
  add_pointwise(fallbacks, "softshrink", ", Scalar lambd=0.5", first, false);
  const OpDef where = pointwise_op("where", promoted);
  fallbacks.add("aten.where.ScalarSelf(Tensor condition, Scalar self, Tensor other)", where);
  fallbacks.add("aten.where.ScalarOther(Tensor condition, Tensor self, Scalar other)", where);
  fallbacks.add("aten.where.Scalar(Tensor condition, Scalar self, Scalar other)", where);
  fallbacks.add("aten.pow.Scalar(Scalar self, Tensor exponent)", pointwise_op("pow", promoted));
  // It is elementwise, but its strides are not those of the others.
  fallbacks.add("aten.log_sigmoid(Tensor self)",
                {.infer = [](Call& call) { return state_plain(call, call.self().dtype, call.self().sizes); }});
  add_pointwise(fallbacks, "frac", "", first);
  add_pointwise(fallbacks, "addcdiv", ", Tensor tensor1, Tensor tensor2, Scalar value=1", floating);
  add_pointwise(fallbacks, "lerp.Scalar", ", Tensor end, Scalar weight", promoted);
  add_pointwise(fallbacks, "lerp.Tensor", ", Tensor end, Tensor weight", promoted);
  add_pointwise(fallbacks, "pow.Tensor_Tensor", ", Tensor exponent", promoted, false);
}

inline void add_pointwise_ops(OpTable& table) {
  using enum ResultDType;
  for (const char* name : {"abs", "neg", "relu", "floor", "ceil", "trunc", "round", "sign", "square", "bitwise_not"}) {
    add_pointwise(table, name, "", promoted);
  }
  for (const char* name :
       {"atan", "cos",        "cosh",  "erf",     "exp",  "exp2", "expm1", "log",  "log10", "log1p",
        "log2", "reciprocal", "rsqrt", "sigmoid", "silu", "sin",  "sinh",  "sqrt", "tan",   "tanh"}) {
    add_pointwise(table, name, "", floating);
  }
  for (const char* name : {"hardsigmoid", "hardswish", "mish", "relu6"}) add_pointwise(table, name, "", first);
  add_pointwise(table, "elu", ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1", first);
  add_pointwise(table, "softplus", ", Scalar beta=1, Scalar threshold=20", first, false);
  add_pointwise(table, "nan_to_num", ", float? nan=None, float? posinf=None, float? neginf=None", first);
  add_pointwise(table, "addcmul", ", Tensor tensor1, Tensor tensor2, Scalar value=1", promoted);
  add_pointwise(table, "clamp_min", ", Scalar min", promoted);
  add_pointwise(table, "clamp_max", ", Scalar max", promoted);
  add_pointwise(table, "logical_not", "", boolean);
  add_pointwise(table, "gelu", ", str approximate='none'", first);
  add_pointwise(table, "leaky_relu", ", Scalar negative_slope=0.01", first);
  add_pointwise(table, "hardtanh", ", Scalar min_val=-1, Scalar max_val=1", first);
  add_pointwise(table, "clamp", ", Scalar? min=None, Scalar? max=None", promoted);
  add_pointwise(table, "pow.Tensor_Scalar", ", Scalar exponent", promoted, false);
  add_pointwise(table, "maximum", ", Tensor other", promoted, false);
  add_pointwise(table, "minimum", ", Tensor other", promoted, false);

  for (const auto& [overload, other] : {std::pair{"Tensor", ", Operand other"}, {"Scalar", ", Scalar other"}}) {
    const auto name = [suffix = overload](std::string_view base) { return fmt::format("{}.{}", base, suffix); };
    add_pointwise(table, name("add"), std::string(other) + ", Scalar alpha=1", promoted);
    add_pointwise(table, name("sub"), std::string(other) + ", Scalar alpha=1", promoted);
    add_pointwise(table, name("rsub"), std::string(other) + ", Scalar alpha=1", promoted, false);
    add_pointwise(table, name("mul"), other, promoted);
    add_pointwise(table, name("div"), other, floating);
    add_pointwise(table, name("div") + "_mode", std::string(other) + ", str? rounding_mode", floating);
    for (const char* base : {"bitwise_and", "bitwise_or"}) add_pointwise(table, name(base), other, promoted);
    for (const char* base : {"eq", "ne", "lt", "le", "gt", "ge"}) add_pointwise(table, name(base), other, boolean);
    table.synonym("aten." + name("__and__"), "aten." + name("bitwise_and"));
    table.synonym("aten." + name("__or__"), "aten." + name("bitwise_or"));
  }
  table.add("aten.where.self(Tensor condition, Tensor self, Tensor other)", pointwise_op("where", promoted));
}

}  // namespace weft::inline v1::detail
