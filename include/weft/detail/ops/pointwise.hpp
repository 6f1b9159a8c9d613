// Elementwise ops, defined by the rows of one table. Most rows also define in-place twins.
#pragma once

#include <ranges>

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/detail/ops/common.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// The rule that gives the dtype of an op's result.
enum class ResultDType {
  promoted,  ///< The operands' promoted dtype.
  floating,  ///< The promoted dtype if it is floating, and otherwise the default dtype.
  boolean,   ///< Always bool.
  first,     ///< The dtype of the first operand.
};

/// Returns the arguments that take part in type promotion.
inline std::vector<const Arg*> promoting_operands(const Call& call) {
  std::vector<const Arg*> operands;
  for (const std::string_view name :
       {"self", "other", "exponent", "min", "max", "tensor1", "tensor2", "end", "weight"}) {
    if (call.has(name)) operands.push_back(&call.arg(name));
  }
  return operands;
}

/// Whether ATen makes a tensor of rank 0 from one of the call's numbers.
inline bool wraps_a_number(const Call& call) {
  const auto is_number = [&](std::string_view name) {
    const Value value = call.arg(name).value_or(Value());
    return call.has(name) && !(value && value.is_tensor());
  };
  return is_number("self") || is_number("other");
}

/// Returns the layout that ATen takes over from operands of the result's shape that are all dense in the same way, and
/// not contiguous. It differs from `elementwise_layout` only in the strides of dimensions of size 1, but those strides
/// decide whether a later op takes the result for channels-last.
inline std::optional<Layout> copied_layout(const Sizes& sizes, const std::vector<const TensorMeta*>& operands) {
  const TensorMeta& first = *operands[0];
  const auto is_alike = [&](const TensorMeta* t) { return t->sizes == sizes && same_strides(*t, first); };
  if (is_contiguous(first) || !is_dense(first) || !std::ranges::all_of(operands, is_alike)) return std::nullopt;
  if (first.rank() == 4) {
    Layout channels_last = dense_layout(sizes, channels_last_order(4));
    if (has_strides(first, channels_last.strides)) return channels_last;
  }
  const auto is_equal = [&](const TensorMeta* t) { return t->layout->strides == first.layout->strides; };
  return std::ranges::all_of(operands, is_equal) ? std::optional(Layout{first.layout->strides}) : std::nullopt;
}

/// Returns the layout of the result, or nothing if it cannot be determined. `common` is the dtype in which the op
/// computes.
inline std::optional<Layout> pointwise_layout(const Call& call, const Sizes& sizes, DType common) {
  const std::string& name = call.op().name;
  if (name == "aten.pow.Scalar") return contiguous_layout(sizes);  // The exponent's strides do not matter.
  std::vector<const TensorMeta*> operands = call.tensors();
  // ATen makes the result of these ops with `empty_like`.
  if ((name == "aten.hardtanh" || name == "aten.relu6") && is_dense(*operands[0]))
    return Layout{operands[0]->layout->strides};
  if (name == "aten.rsub.Tensor") std::ranges::reverse(operands);  // ATen calls `sub` with swapped operands.

  // The CPU's kernels first convert any operand of another dtype, and `where` does so on every device. The converted
  // copy is dense, so its strides also order the dimensions along which the operand was expanded.
  const bool is_where = call.has("condition"), converts = is_where || call.device() == Device{};
  std::vector<TensorMeta> copies;
  for (std::size_t i = is_where ? 1 : 0; converts && i < operands.size(); ++i) {
    const TensorMeta* operand = operands[i];
    if (operand->dtype == common || is_dense(*operand)) continue;
    copies.reserve(operands.size());
    copies.push_back({common, operand->sizes, elementwise_layout(operand->sizes, {operand})});
    operands[i] = &copies.back();
  }
  const bool wraps = wraps_a_number(call);
  // Beside such a number, even the strides of a contiguous operand's dimensions of size 1 order the result.
  const TensorMeta number = contiguous_tensor(common, {});
  const TensorMeta& first = *operands[0];
  // Symbolic strides often leave that order undecided, so they are consulted only where channels-last is at stake.
  const bool may_matter = first.layout && (is_static(first) || possibly(looks_channels_last(first)));
  if (wraps && may_matter && first.layout->strides != contiguous_layout(first.sizes).strides)
    operands.push_back(&number);
  const std::optional<Layout> copied = wraps ? std::nullopt : copied_layout(sizes, operands);
  return copied ? copied : elementwise_layout(sizes, operands);
}

inline Status infer_pointwise(Call& call, ResultDType rule) {
  if (call.tensors().empty()) return unsupported("no operand is a tensor");
  Sizes sizes;
  for (const TensorMeta* operand : call.tensors()) {
    WEFT_ASSIGN(sizes, broadcast(std::move(sizes), operand->sizes));
  }
  if (call.op().params[0].written) {
    if (sizes_conflict(sizes, call.self().sizes))
      return invalid("the result {} cannot be written to self", to_string(sizes));
    return call.view(call.self());
  }
  DType dtype = promoted_dtype(call, promoting_operands(call));
  if (dtype == DType::boolean && (call.has("exponent") || call.op().name == "aten.square"))
    return unsupported("PyTorch has no consistent dtype for a power of booleans");
  if (rule == ResultDType::floating && !is_floating(dtype) && !call.has("rounding_mode")) dtype = call.default_dtype();
  std::optional<Layout> layout = pointwise_layout(call, sizes, dtype);
  if (rule == ResultDType::boolean) dtype = DType::boolean;
  if (rule == ResultDType::first) dtype = call.self().dtype;
  return call.result({dtype, std::move(sizes), std::move(layout), call.device()});
}

/// Whether an arithmetic call has only one possible result. If `alpha` is not 1, a processor may or may not fuse the
/// multiplication into the addition. Devices other than the CPU divide by a number by multiplying with its reciprocal,
/// and they differ in how they treat half-precision operands.
inline bool is_exact_arithmetic(Node call) {
  const bool divides = call.op().name.find("div") != std::string::npos;
  const bool is_portable = !divides && call.result().dtype() >= DType::f32;
  return call.arg("alpha").number().value_or(1) == 1 && (is_portable || call.result().meta().device == Device{});
}

/// Whether no literal bound of a clamp is NaN. ATen's kernels disagree on whether a NaN bound makes every element NaN.
inline bool has_no_nan_bound(Node call) {
  return std::ranges::none_of(call.args(), [](const Arg& arg) { return std::isnan(arg.number().value_or(0)); });
}

/// Whether `value` is known to be zero wherever `x` is zero: `value` is `x`, or is computed from `x` by at most `steps`
/// multiplications, divisions by a number or calls of `expm1`.
inline bool vanishes_with(Value value, Value x, int steps = 4) {
  const Node node = value.producer();
  if (value == x || steps == 0) return value == x;
  const auto of = [&](std::size_t i) { return vanishes_with(node.operand(i), x, steps - 1); };
  if (node.is("aten.mul.Tensor")) return of(0) || of(1);
  return (node.is("aten.expm1") || (node.is("aten.div.Tensor") && node.operand_count() == 1)) && of(0);
}

/// Whether `node` is the comparison in `where(x > c, f(x), g(x))`, the form in which Core ATen writes `prelu`, `elu`
/// and `softplus`. The result does not jump at `c`, because the branches meet there: either both are zero at 0, or `c`
/// is at least 20, from where `log1p(exp(x))` differs from `x` by at most one part in 10¹⁰.
inline bool is_rectifier_test(Node node) {
  const Node where = node.is("aten.gt.Scalar") ? sole_user(node.result()) : Node();
  if (!where.is("aten.where.self")) return false;
  const Value x = node.operand(0), above = where.operand(1), below = where.operand(2);
  const double threshold = node.arg("other").number().value_or(1);
  if (threshold == 0) return vanishes_with(above, x) && vanishes_with(below, x);
  // softplus(a) = where(a * beta > c, a, log1p(exp(a * beta)) / beta)
  const bool is_divided = below.producer().is("aten.div.Tensor"),
             is_scaled = x != above && x.producer().is("aten.mul.Tensor");
  const Arg divisor = is_divided ? below.producer().arg("other") : 1,
            factor = is_scaled ? x.producer().arg("other") : 1;
  const Node log = is_divided ? below.producer().operand(0).producer() : below.producer();
  const Node exp = log.operand(0).producer();
  return threshold >= 20 && (is_scaled ? x.producer().operand(0) : x) == above && factor.number() &&
         factor.number() == divisor.number() && log.is("aten.log1p") && exp.is("aten.exp") && exp.operand(0) == x;
}

inline GradientFlow gradient_of_sum(Node call, std::size_t index) {
  return index == 0 || may_be_unscaled(call, "alpha") ? GradientFlow::same : GradientFlow::fresh;
}

/// A row of the table: ops that share their parameters and traits.
struct PointwiseRow {
  enum Trait : std::uint16_t {
    exact = 1 << 0,           ///< `OpDef::is_exact` holds for every call.
    bounded = 1 << 1,         ///< A call is exact unless a bound is NaN.
    arithmetic = 1 << 2,      ///< A call is exact if `is_exact_arithmetic` says so.
    discontinuous = 1 << 3,   ///< `OpDef::is_discontinuous` holds for every call.
    finite = 1 << 4,          ///< The op has a finite derivative.
    cheap = 1 << 5,           ///< See `OpDef::is_cheap`.
    grad_to_both = 1 << 6,    ///< Both operands get the result's gradient itself, unless `alpha` scales it.
    grad_to_first = 1 << 7,   ///< The first operand gets the result's gradient itself.
    grad_to_second = 1 << 8,  ///< The second operand gets the result's gradient itself.
    functional = 1 << 9,      ///< The op has no in-place twin.
    fallback = 1 << 10,       ///< See `Context::add_fallback_op`.
    commutative = 1 << 11,    ///< `OpDef::is_commutative` holds for a functional call that has no `alpha`.
  };

  /// The ops' names, separated by spaces. A name that contains `{}` stands for two overloads, `Tensor` and `Scalar`. In
  /// `params`, `{}` then stands for the type of the second operand.
  std::string_view names;
  /// The parameters that follow `Tensor self`.
  std::string_view params;
  ResultDType dtype;
  int traits = 0;
};

inline OpDef pointwise_op(ResultDType rule, int traits) {
  using enum PointwiseRow::Trait;
  const auto has = [&](int trait) { return (traits & trait) != 0; };
  OpDef op{.infer = [rule](Call& call) { return infer_pointwise(call, rule); },
           .family = OpFamily::pointwise,
           .is_discontinuous = has(discontinuous) ? every_call : nullptr,
           .is_exact = has(exact)        ? every_call
                       : has(bounded)    ? has_no_nan_bound
                       : has(arithmetic) ? is_exact_arithmetic
                                         : nullptr,
           .is_jump_cancelled = has(discontinuous) ? is_rectifier_test : nullptr,
           .finite_derivative = has(finite),
           .is_cheap = has(cheap)};
  if (has(commutative)) {
    op.is_commutative = [](Node call) {
      const Arg alpha = call.arg("alpha");
      return !call.effects().writes && (alpha.is_none() || alpha.number() == 1);
    };
  }
  if (has(grad_to_both)) op.gradient_flow = gradient_of_sum;
  if (has(grad_to_first | grad_to_second)) op.gradient_flow = flows_to(has(grad_to_first) ? 0 : 1);
  return op;
}

inline void add_pointwise_ops(OpTable& table, OpTable& fallbacks) {
  using enum ResultDType;
  using enum PointwiseRow::Trait;
  constexpr std::string_view two = ", Tensor tensor1, Tensor tensor2, Scalar value=1";
  constexpr PointwiseRow rows[] = {
      {"abs", "", promoted, exact | finite},
      {"neg relu", "", promoted, exact | finite | cheap},
      {"floor ceil trunc round sign", "", promoted, exact | discontinuous},
      {"frac", "", first, exact | discontinuous | fallback},
      {"square", "", promoted, arithmetic},
      {"reciprocal", "", floating, arithmetic},
      {"bitwise_not", "", promoted},
      {"cos erf sigmoid silu sin tanh", "", floating, finite},
      {"atan cosh exp exp2 expm1 log log10 log1p log2 rsqrt sinh sqrt tan", "", floating},
      {"acos asin acosh asinh atanh erfc lgamma", "", floating, fallback},
      {"isnan isinf isfinite", "", boolean, exact | functional | fallback},
      {"logical_not", "", boolean, exact | discontinuous},
      {"logical_and logical_or logical_xor", ", Tensor other", boolean, exact | discontinuous | fallback | commutative},
      {"relu6", "", first, exact | finite | cheap},
      {"hardsigmoid hardswish", "", first, finite},
      {"mish", "", first},
      {"selu", "", first, fallback},
      {"elu", ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1", first},
      {"celu", ", Scalar alpha=1.0", first, fallback},
      {"gelu", ", str approximate='none'", first, finite},
      {"leaky_relu", ", Scalar negative_slope=0.01", first, finite},
      {"softplus", ", Scalar beta=1, Scalar threshold=20", first, functional},
      {"threshold", ", Scalar threshold, Scalar value", first, exact | discontinuous | fallback},
      {"hardshrink", ", Scalar lambd=0.5", first, exact | discontinuous | functional | fallback},
      {"softshrink", ", Scalar lambd=0.5", first, functional | fallback},
      {"nan_to_num", ", float? nan=None, float? posinf=None, float? neginf=None", first, exact | finite},
      {"hardtanh", ", Scalar min_val=-1, Scalar max_val=1", first, bounded | finite},
      {"clamp", ", Scalar? min=None, Scalar? max=None", promoted, bounded | finite | cheap},
      {"clamp.Tensor", ", Tensor? min=None, Tensor? max=None", promoted, bounded | finite | cheap | fallback},
      {"clamp_min", ", Scalar min", promoted, bounded | finite | cheap},
      {"clamp_max", ", Scalar max", promoted, bounded | finite | cheap},
      {"maximum minimum", ", Tensor other", promoted, exact | finite | functional | commutative},
      {"max.other min.other", ", Tensor other", promoted, exact | functional | fallback | commutative},
      {"atan2", ", Tensor other", floating, fallback},
      {"floor_divide", ", Operand other", promoted, arithmetic | discontinuous | functional | fallback},
      {"pow.Tensor_Scalar", ", Scalar exponent", promoted, functional},
      {"pow.Tensor_Tensor", ", Tensor exponent", promoted, functional | fallback},
      {"addcmul", two, promoted, finite | cheap | grad_to_first},
      {"addcdiv", two, floating, cheap | grad_to_first | fallback},
      {"lerp.Scalar", ", Tensor end, Scalar weight", promoted, fallback},
      {"lerp.Tensor", ", Tensor end, Tensor weight", promoted, fallback},
      {"add.{}", ", {} other, Scalar alpha=1", promoted, arithmetic | finite | cheap | grad_to_both | commutative},
      {"sub.{}", ", {} other, Scalar alpha=1", promoted, arithmetic | finite | cheap | grad_to_first},
      {"rsub.{}", ", {} other, Scalar alpha=1", promoted, arithmetic | finite | grad_to_second | functional},
      {"mul.{}", ", {} other", promoted, arithmetic | finite | cheap | commutative},
      {"div.{}", ", {} other", floating, arithmetic | cheap},
      {"div.{}_mode", ", {} other, str? rounding_mode", floating, arithmetic | discontinuous | cheap},
      {"remainder.{} fmod.{}", ", {} other", promoted, discontinuous | fallback},
      {"bitwise_and.{} bitwise_or.{}", ", {} other", promoted, commutative},
      {"bitwise_xor.{}", ", {} other", promoted, fallback | commutative},
      {"eq.{} ne.{}", ", {} other", boolean, exact | discontinuous | commutative},
      {"lt.{} le.{} gt.{} ge.{}", ", {} other", boolean, exact | discontinuous}};
  for (const PointwiseRow& row : rows) {
    OpTable& to = (row.traits & fallback) != 0 ? fallbacks : table;
    for (const auto word : std::views::split(row.names, ' ')) {
      const std::string name = "aten." + std::string(word.begin(), word.end());
      for (const auto& [overload, type] : {std::pair{"Tensor", "Operand"}, {"Scalar", "Scalar"}}) {
        const std::string full = fmt::format(fmt::runtime(name), overload),
                          params = fmt::format(fmt::runtime(row.params), type);
        if ((row.traits & functional) != 0) {
          to.add(fmt::format("{}(Tensor self{})", full, params), pointwise_op(row.dtype, row.traits));
        } else {
          to.add_twins(full, params, pointwise_op(row.dtype, row.traits));
        }
        if (full == name) break;
      }
    }
  }
  for (const std::string overload : {"Tensor", "Scalar"}) {
    table.synonym("aten.__and__." + overload, "aten.bitwise_and." + overload);
    table.synonym("aten.__or__." + overload, "aten.bitwise_or." + overload);
  }
  const OpDef where = pointwise_op(promoted, exact | finite);
  table.add("aten.where.self(Tensor condition, Tensor self, Tensor other)", where);
  fallbacks.add("aten.where.ScalarSelf(Tensor condition, Scalar self, Tensor other)", where);
  fallbacks.add("aten.where.ScalarOther(Tensor condition, Tensor self, Scalar other)", where);
  fallbacks.add("aten.where.Scalar(Tensor condition, Scalar self, Scalar other)", where);
  fallbacks.add("aten.pow.Scalar(Scalar self, Tensor exponent)", pointwise_op(promoted, 0));
  // `log_sigmoid` is elementwise, but its result's strides do not follow the rule of the other elementwise ops.
  fallbacks.add("aten.log_sigmoid(Tensor self)",
                {.infer = [](Call& call) { return add_plain_result(call, call.self().dtype, call.self().sizes); },
                 .batch = elementwise_rule()});
}

}  // namespace weft::inline v1::detail
