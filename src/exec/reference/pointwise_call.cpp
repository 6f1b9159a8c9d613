#include "exec/reference/pointwise_call.hpp"

namespace weft::inline v1::detail {
namespace {

using formulas::Formula;

/// Returns the formula for a name that a `PointwiseCall` may have.
std::optional<Formula> formula_named(std::string name) {
  static const auto all = [] {
    std::map<std::string, Formula, std::less<>> table{{"gelu_none", Formula::gelu},
                                                      {"hardtanh", Formula::clamp},
                                                      {"clamp_min", Formula::maximum},
                                                      {"clamp_max", Formula::minimum}};
    for (std::size_t i = 0; i < formulas::definitions.size(); ++i)
      table.emplace(formulas::definitions[i].name, static_cast<Formula>(i));
    return table;
  }();
  std::ranges::replace(name, ':', '_');
  const auto found = all.find(name);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

/// The usual exponents have formulas that are much faster than `pow`.
Formula power_formula(const Arg& exponent) {
  using enum Formula;
  for (const auto& [number, formula] : {std::pair{2.0, square}, {3.0, cube}, {-0.5, rsqrt}, {-1.0, reciprocal}}) {
    if (exponent.number() == number) return formula;
  }
  return pow;
}

double largest_finite(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffcp15;
  if (dtype == DType::bf16) return 0x1.fep127;
  return dtype == DType::f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

/// Whether operand `index` keeps f32 precision when ATen computes in half precision. No operand does in a comparison or
/// a remainder. In most other ops, scalar arguments do. Addition, subtraction, multiplication and division differ: on
/// the CPU, only a second factor or a divisor with one element keeps f32, and on other devices every scalar or CPU
/// tensor does.
bool keeps_f32(const KernelCall& call, const PointwiseCall& prepared, std::size_t index) {
  const std::string& name = prepared.name;
  if (prepared.common >= DType::f32 || prepared.result.dtype == DType::boolean || prepared.is_remainder()) return false;
  const bool scales = name == "mul" || name.starts_with("div");
  const std::optional<View> view = call.view(call.args[index]);
  if (!scales && name != "add" && name != "sub" && name != "rsub") return !view;
  const auto is_on_cpu = [](const Arg& arg) {
    return !arg.get<Value>() || arg.get<Value>()->meta().device == Device{};
  };
  if (!std::ranges::all_of(call.args, is_on_cpu)) return is_on_cpu(call.args[index]);
  return scales && index == 1 && (!view || view->numel() == 1);
}

}  // namespace

const std::map<std::string, std::string, std::less<>>& PointwiseCall::other_names() {
  static const std::map<std::string, std::string, std::less<>> all{
      {"floor_divide", "div:floor"}, {"aten.max.other", "maximum"}, {"aten.min.other", "minimum"}};
  return all;
}

PointwiseCall::PointwiseCall(const KernelCall& call)
    : name(kernel_name(call.op)), result(call.result()), common(working_dtype(call)) {
  if (const std::string* other = find_by_op(other_names(), call.op)) name = *other;
  const std::size_t count = std::min(call.args.size(), operands.size());
  for (std::size_t i = 0; i < count; ++i) {
    const Arg& arg = call.args[i];
    if (arg.get<std::string>()) name += ":" + *arg.get<std::string>();
    if (const std::optional<View> view = call.view(arg)) operands[i].view = view->broadcast_to(result.sizes);
    if (arg.number()) operands[i].number = arg;
  }
  if (name == "nan_to_num") {
    const double defaults[] = {0, largest_finite(result.dtype), -largest_finite(result.dtype)};
    for (std::size_t i = 0; i < 3; ++i) operands[i + 1].number = call.args[i + 1].value_or(defaults[i]);
  }
  for (std::size_t i = 0; i < count; ++i) operands[i].keeps_f32 = keeps_f32(call, *this, i);
  // ATen computes this power as a square root, which differs from `pow` at -inf.
  if (name == "pow" && call.arg("exponent").number() == 0.5) name = "sqrt";
  if (name == "bitwise_not" && result.dtype == DType::boolean) name = "logical_not";
}

std::optional<Formula> PointwiseCall::formula() const {
  if (name == "pow") return operands[1].view ? Formula::pow : power_formula(operands[1].number);
  const bool is_logic = common == DType::boolean && name.starts_with("bitwise");
  return formula_named(is_logic ? "logical" + name.substr(name.find('_')) : name);
}

}  // namespace weft::inline v1::detail
