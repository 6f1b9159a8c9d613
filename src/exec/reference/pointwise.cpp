// The formula of each pointwise op, in f64 or i64.
#include <cmath>
#include <limits>
#include <numbers>

#include "exec/reference/pointwise_call.hpp"

namespace weft::inline v1::detail {
namespace {

using Integer = std::int64_t;

struct ReferenceFormula {
  double (*real)(double, double, double, double) = nullptr;
  Integer (*integer)(Integer, Integer, Integer, Integer) = nullptr;
};

// Each macro takes an expression in x, y, z and w. Integer arithmetic is done unsigned, so that it wraps.
#define WEFT_LAMBDA(Type, ...)                                                                             \
  []([[maybe_unused]] Type x, [[maybe_unused]] Type y, [[maybe_unused]] Type z, [[maybe_unused]] Type w) { \
    return static_cast<Type>(__VA_ARGS__);                                                                 \
  }
#define WEFT_REAL(...) \
  ReferenceFormula { WEFT_LAMBDA(double, __VA_ARGS__) }
#define WEFT_INTEGER(...) \
  ReferenceFormula { nullptr, WEFT_LAMBDA(Integer, __VA_ARGS__) }
#define WEFT_BOTH(...) \
  ReferenceFormula { WEFT_LAMBDA(double, __VA_ARGS__), WEFT_LAMBDA(Integer, __VA_ARGS__) }
#define WEFT_ROUNDING(...) \
  ReferenceFormula { WEFT_LAMBDA(double, __VA_ARGS__), WEFT_LAMBDA(Integer, x) }

/// `larger` and `smaller` return NaN if either argument is NaN, as ATen does.
template <class T>
T larger(T a, T b) {
  return a < b || std::isnan(b) ? b : a;
}
template <class T>
T smaller(T a, T b) {
  return b < a || std::isnan(b) ? b : a;
}

double magnitude(double x) { return std::fabs(x); }
std::uint64_t magnitude(Integer x) { return x < 0 ? -wrap(x) : wrap(x); }

/// `std::lgamma` writes a global variable, so it is not thread-safe.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double power(double base, double exponent) { return std::pow(base, exponent); }
std::uint64_t power(Integer base, Integer exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? power(base, -(exponent % 2)) : 0;
  std::uint64_t result = 1, square = wrap(base);
  for (; exponent > 0; exponent /= 2, square *= square) result *= exponent % 2 == 1 ? square : 1;
  return result;
}

std::uint64_t truncated_quotient(Integer x, Integer y) { return y == -1 ? -wrap(x) : wrap(x / y); }
std::uint64_t floored_quotient(Integer x, Integer y) {
  return truncated_quotient(x, y) - (y != -1 && x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}
/// Uses the exact remainder, since `x / y` may round up to the next integer.
double floored_quotient(double x, double y) {
  if (y == 0) return x / y;
  const double remainder = std::fmod(x, y);
  return std::round((x - remainder) / y) - (remainder != 0 && (remainder < 0) != (y < 0) ? 1 : 0);
}

/// A truncated remainder has the sign of x, and a floored remainder has the sign of y.
double truncated_remainder(double x, double y) { return std::fmod(x, y); }
Integer truncated_remainder(Integer x, Integer y) { return y == -1 ? 0 : x % y; }
template <class T>
T floored_remainder(T x, T y) {
  const T remainder = truncated_remainder(x, y);
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

/// A key is the op's short name. If the call has a string argument, a colon and that string follow, as in "gelu:tanh".
const std::map<std::string, ReferenceFormula, std::less<>>& reference_formulas() {
  using std::numbers::pi, std::numbers::sqrt2;
  static const std::map<std::string, ReferenceFormula, std::less<>> all = {
      {"abs", WEFT_BOTH(magnitude(x))},
      {"neg", WEFT_BOTH(-wrap(x))},
      {"relu", WEFT_BOTH(x < 0 ? 0 : x)},
      {"sign", WEFT_BOTH((x > 0) - (x < 0))},
      {"floor", WEFT_ROUNDING(std::floor(x))},
      {"ceil", WEFT_ROUNDING(std::ceil(x))},
      {"trunc", WEFT_ROUNDING(std::trunc(x))},
      {"round", WEFT_ROUNDING(std::nearbyint(x))},
      {"cos", WEFT_REAL(std::cos(x))},
      {"sin", WEFT_REAL(std::sin(x))},
      {"tanh", WEFT_REAL(std::tanh(x))},
      {"erf", WEFT_REAL(std::erf(x))},
      {"exp", WEFT_REAL(std::exp(x))},
      {"expm1", WEFT_REAL(std::expm1(x))},
      {"log", WEFT_REAL(std::log(x))},
      {"log1p", WEFT_REAL(std::log1p(x))},
      {"sqrt", WEFT_REAL(std::sqrt(x))},
      {"rsqrt", WEFT_REAL(1 / std::sqrt(x))},
      {"reciprocal", WEFT_REAL(1 / x)},
      {"sigmoid", WEFT_REAL(1 / (1 + std::exp(-x)))},
      {"silu", WEFT_REAL(x / (1 + std::exp(-x)))},
      {"gelu:none", WEFT_REAL(x / 2 * (1 + std::erf(x / sqrt2)))},
      {"gelu:tanh", WEFT_REAL(x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x))))},
      {"square", WEFT_BOTH(wrap(x) * wrap(x))},
      {"tan", WEFT_REAL(std::tan(x))},
      {"atan", WEFT_REAL(std::atan(x))},
      {"acos", WEFT_REAL(std::acos(x))},
      {"asin", WEFT_REAL(std::asin(x))},
      {"acosh", WEFT_REAL(std::acosh(x))},
      {"asinh", WEFT_REAL(std::asinh(x))},
      {"atanh", WEFT_REAL(std::atanh(x))},
      {"atan2", WEFT_REAL(std::atan2(x, y))},
      {"erfc", WEFT_REAL(std::erfc(x))},
      {"lgamma", WEFT_REAL(log_gamma(x))},
      {"frac", WEFT_REAL(x - std::trunc(x))},
      {"addcdiv", WEFT_REAL(x + w * y / z)},
      {"lerp", WEFT_REAL(std::fabs(z) < 0.5 ? x + z * (y - x) : y - (y - x) * (1 - z))},
      {"sinh", WEFT_REAL(std::sinh(x))},
      {"cosh", WEFT_REAL(std::cosh(x))},
      {"exp2", WEFT_REAL(std::exp2(x))},
      {"log2", WEFT_REAL(std::log2(x))},
      {"log10", WEFT_REAL(std::log10(x))},
      {"relu6", WEFT_BOTH(x < 0   ? 0
                          : x > 6 ? 6
                                  : x)},
      {"hardsigmoid", WEFT_REAL(smaller(larger(x + 3, 0.0), 6.0) / 6)},
      {"hardswish", WEFT_REAL(x * smaller(larger(x + 3, 0.0), 6.0) / 6)},
      {"mish", WEFT_REAL(x * std::tanh(std::log1p(std::exp(x))))},
      {"elu", WEFT_REAL(x > 0 ? x * z : std::expm1(x * w) * y * z)},
      {"celu", WEFT_REAL(x > 0 ? x : std::expm1(x / y) * y)},
      {"selu", WEFT_REAL(1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x)))},
      {"threshold", WEFT_BOTH(x <= y ? z : x)},
      {"hardshrink", WEFT_REAL(std::fabs(x) <= y ? 0 : x)},
      {"softshrink", WEFT_REAL(std::fabs(x) <= y ? 0 : x - std::copysign(y, x))},
      {"log_sigmoid", WEFT_REAL(smaller(x, 0.0) - std::log1p(std::exp(-std::fabs(x))))},
      {"softplus", WEFT_REAL(x * y > z ? x : std::log1p(std::exp(x * y)) / y)},
      {"nan_to_num", WEFT_BOTH(std::isnan(x)    ? y
                               : !std::isinf(x) ? x
                               : x > 0          ? z
                                                : w)},
      {"addcmul", WEFT_BOTH(wrap(x) + wrap(w) * wrap(y) * wrap(z))},
      {"clamp_min", WEFT_BOTH(larger(x, y))},
      {"clamp_max", WEFT_BOTH(smaller(x, y))},
      {"leaky_relu", WEFT_REAL(x > 0 ? x : x * y)},
      {"hardtanh", WEFT_BOTH(smaller(larger(x, y), z))},
      {"clamp", WEFT_BOTH(smaller(larger(x, y), z))},
      {"pow", WEFT_BOTH(power(x, y))},
      {"maximum", WEFT_BOTH(larger(x, y))},
      {"minimum", WEFT_BOTH(smaller(x, y))},
      {"add", WEFT_BOTH(wrap(x) + wrap(z) * wrap(y))},
      {"sub", WEFT_BOTH(wrap(x) - wrap(z) * wrap(y))},
      {"rsub", WEFT_BOTH(wrap(y) - wrap(z) * wrap(x))},
      {"mul", WEFT_BOTH(wrap(x) * wrap(y))},
      {"div", WEFT_REAL(x / y)},
      {"div:trunc", WEFT_INTEGER(truncated_quotient(x, y))},
      {"div:floor", WEFT_BOTH(floored_quotient(x, y))},
      {"remainder", WEFT_BOTH(floored_remainder(x, y))},
      {"fmod", WEFT_BOTH(truncated_remainder(x, y))},
      {"eq", WEFT_BOTH(x == y)},
      {"ne", WEFT_BOTH(x != y)},
      {"lt", WEFT_BOTH(x < y)},
      {"le", WEFT_BOTH(x <= y)},
      {"gt", WEFT_BOTH(x > y)},
      {"ge", WEFT_BOTH(x >= y)},
      {"where", WEFT_BOTH(x != 0 ? y : z)},
      {"logical_not", WEFT_BOTH(x == 0)},
      {"logical_and", WEFT_BOTH(x != 0 && y != 0)},
      {"logical_or", WEFT_BOTH(x != 0 || y != 0)},
      {"logical_xor", WEFT_BOTH((x != 0) != (y != 0))},
      {"isnan", WEFT_BOTH(std::isnan(x))},
      {"isinf", WEFT_BOTH(std::isinf(x))},
      {"isfinite", WEFT_BOTH(std::isfinite(x))},
      {"bitwise_xor", WEFT_INTEGER(x ^ y)},
      {"bitwise_not", WEFT_INTEGER(~x)},
      {"bitwise_and", WEFT_INTEGER(x & y)},
      {"bitwise_or", WEFT_INTEGER(x | y)},
  };
  return all;
}

template <class T>
Elements<T> operand_elements(const PointwiseCall& call, std::size_t index) {
  const std::optional<View>& view = call.operands[index].view;
  if (!view) return Elements<T>::Constant(1, call.number<T>(index));
  Elements<T> loaded = load<T>(*view);
  if (view->dtype != call.common) {
    for (T& element : loaded) element = call.converted(element, index);
  }
  return loaded;
}

template <class T>
Status compute(const PointwiseCall& call) {
  const std::string& name = call.name;
  const auto& operands = call.operands;
  const std::array<Elements<T>, 4> given = {operand_elements<T>(call, 0), operand_elements<T>(call, 1),
                                            operand_elements<T>(call, 2), operand_elements<T>(call, 3)};
  // ATen truncates a float quotient after rounding it.
  const bool truncates = std::is_floating_point_v<T> && name == "div:trunc";
  const auto row = reference_formulas().find(truncates ? "div" : std::string_view(name));
  T (*formula)(T, T, T, T) = nullptr;
  if constexpr (std::is_floating_point_v<T>) {
    if (row != reference_formulas().end()) formula = row->second.real;
  } else {
    if (row != reference_formulas().end()) formula = row->second.integer;
    if ((name.starts_with("div") || call.is_remainder()) && (given[1] == 0).any())
      return invalid("integer division by zero");
    if (name == "pow" && !operands[1].view && given[1][0] < 0)
      return invalid("an integer cannot be raised to a negative power");
  }
  if (!formula) return unsupported("{} is not defined for {}", name, to_string(call.common));

  Elements<T> computed(call.result.numel());
  for (Eigen::Index i = 0; i < computed.size(); ++i) {
    const auto at = [&](std::size_t index) { return given[index][operands[index].view ? i : 0]; };
    computed[i] = formula(at(0), at(1), at(2), at(3));
    if constexpr (std::is_floating_point_v<T>) {
      if (truncates) computed[i] = std::trunc(call.converted(computed[i], 1));
    }
  }
  store(computed, call.result);
  return {};
}

}  // namespace

std::vector<std::string> pointwise_ops() {
  std::vector<std::string> ops;
  for (const auto& [key, formula] : reference_formulas()) ops.push_back(key.substr(0, key.find(':')));
  for (const auto& [op, name] : PointwiseCall::other_names()) ops.push_back(op);
  return ops;
}

void add_reference_pointwise(KernelTable& table) {
  for (const std::string& op : pointwise_ops()) {
    table[op] = [](const KernelCall& call) -> Step {
      return [parts = PointwiseCall(call)] {
        return with_wide_type(parts.common, [&]<class T>(T) { return compute<T>(parts); });
      };
    };
  }
}

}  // namespace weft::inline v1::detail
