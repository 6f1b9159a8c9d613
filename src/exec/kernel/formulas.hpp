// The one definition of each pointwise op for the tuned kernels. A formula is an expression in the op's first four
// arguments, x, y, z and w, and has the short name of its op. The same text compiles for numbers and for vectors of
// them: `zero` and `one` have the type of the arguments, and the kernel that expands the table supplies the functions.
//
// The third column says which types a formula is defined for:
//
//     real       floats
//     ordered    floats, and signed integers
//     wrapping   floats, and integers, which are taken as unsigned so that overflow wraps
//     bitwise    integers
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "weft/ops/activations.hpp"

// clang-format off
#define WEFT_FORMULAS(F)                                                                           \
  F(identity,    1, wrapping, x)                                                                   \
  F(add,         3, wrapping, x + z * y)                                                           \
  F(sub,         3, wrapping, x - z * y)                                                           \
  F(rsub,        3, wrapping, y - z * x)                                                           \
  F(mul,         2, wrapping, x * y)                                                               \
  F(div,         2, real,     x / y)                                                               \
  F(div_trunc,   2, ordered,  truncated_quotient(x, y))                                            \
  F(div_floor,   2, ordered,  floored_quotient(x, y))                                              \
  F(fmod,        2, ordered,  truncated_remainder(x, y))                                           \
  F(remainder,   2, ordered,  floored_remainder(x, y))                                             \
  F(addcmul,     4, wrapping, x + w * y * z)                                                       \
  F(addcdiv,     4, real,     x + w * y / z)                                                       \
  F(lerp,        3, real,     magnitude(z) < 0.5F ? x + z * (y - x) : y - (y - x) * (one - z))     \
  F(normalise,   4, real,     (x - y) * z + w)                                                     \
  F(neg,         1, wrapping, -x)                                                                  \
  F(abs,         1, ordered,  magnitude(x))                                                        \
  F(sign,        1, ordered,  x > zero ? one : x < zero ? -one : zero)                             \
  F(floor,       1, real,     floor(x))                                                            \
  F(ceil,        1, real,     -floor(-x))                                                          \
  F(trunc,       1, real,     trunc(x))                                                            \
  F(round,       1, real,     rint(x))                                                             \
  F(frac,        1, real,     x - trunc(x))                                                        \
  F(square,      1, wrapping, x * x)                                                               \
  F(cube,        1, wrapping, x * x * x)                                                           \
  F(sqrt,        1, real,     sqrt(x))                                                             \
  F(rsqrt,       1, real,     one / sqrt(x))                                                       \
  F(reciprocal,  1, real,     one / x)                                                             \
  F(pow,         2, real,     pow(x, y))                                                           \
  F(exp,         1, real,     exp(x))                                                              \
  F(exp2,        1, real,     exp2(x))                                                             \
  F(expm1,       1, real,     expm1(x))                                                            \
  F(log,         1, real,     log(x))                                                              \
  F(log2,        1, real,     log2(x))                                                             \
  F(log10,       1, real,     log10(x))                                                            \
  F(log1p,       1, real,     log1p(x))                                                            \
  F(sin,         1, real,     x == zero ? x : sin(x))                                              \
  F(cos,         1, real,     cos(x))                                                              \
  F(tan,         1, real,     x == zero ? x : tan(x))                                              \
  F(asin,        1, real,     asin(x))                                                             \
  F(acos,        1, real,     acos(x))                                                             \
  F(atan,        1, real,     atan(x))                                                             \
  F(atan2,       2, real,     atan2(x, y))                                                         \
  F(sinh,        1, real,     sinh(x))                                                             \
  F(cosh,        1, real,     cosh(x))                                                             \
  F(tanh,        1, real,     tanh(x))                                                             \
  F(asinh,       1, real,     asinh(x))                                                            \
  F(acosh,       1, real,     acosh(x))                                                            \
  F(atanh,       1, real,     atanh(x))                                                            \
  F(erf,         1, real,     erf(x))                                                              \
  F(erfc,        1, real,     erfc(x))                                                             \
  F(lgamma,      1, real,     lgamma(x))                                                           \
  F(maximum,     2, ordered,  larger(x, y))                                                        \
  F(minimum,     2, ordered,  smaller(x, y))                                                       \
  F(clamp,       3, ordered,  smaller(larger(x, y), z))                                            \
  F(nan_to_num,  4, real,     x != x ? y : magnitude(x) != infinity ? x : x > zero ? z : w)        \
  F(relu,        1, ordered,  x < zero ? zero : x)                                                 \
  F(relu6,       1, ordered,  smaller(larger(x, zero), 6 * one))                                   \
  F(leaky_relu,  2, real,     x > zero ? x : x * y)                                                \
  F(threshold,   3, ordered,  x <= y ? z : x)                                                      \
  F(hardshrink,  2, real,     magnitude(x) <= y ? zero : x)                                        \
  F(softshrink,  2, real,     magnitude(x) <= y ? zero : x - copysign(y, x))                       \
  F(hardsigmoid, 1, real,     smaller(larger(x + 3, zero), 6 * one) / 6)                           \
  F(hardswish,   1, real,     x * smaller(larger(x + 3, zero), 6 * one) / 6)                       \
  F(sigmoid,     1, real,     sigmoid(x))                                                          \
  F(silu,        1, real,     x * sigmoid(x))                                                      \
  F(glu,         2, real,     x * sigmoid(y))                                                      \
  F(log_sigmoid, 1, real,     smaller(x, zero) - log1p(exp(-magnitude(x))))                        \
  F(gelu,        1, real,     gelu(x))                                                             \
  F(gelu_tanh,   1, real,     gelu_tanh(x))                                                        \
  F(mish,        1, real,     mish(x))                                                             \
  F(softplus,    3, real,     x * y > z ? x : log1p(exp(x * y)) / y)                               \
  F(elu,         4, real,     x > zero ? x * z : expm1(x * w) * y * z)                             \
  F(celu,        2, real,     x > zero ? x : expm1(x / y) * y)                                     \
  F(selu,        1, real,     1.05070099F * (x > zero ? x : 1.67326324F * expm1(x)))               \
  F(eq,          2, ordered,  x == y ? one : zero)                                                 \
  F(ne,          2, ordered,  x != y ? one : zero)                                                 \
  F(lt,          2, ordered,  x < y ? one : zero)                                                  \
  F(le,          2, ordered,  x <= y ? one : zero)                                                 \
  F(gt,          2, ordered,  x > y ? one : zero)                                                  \
  F(ge,          2, ordered,  x >= y ? one : zero)                                                 \
  F(isnan,       1, real,     x != x ? one : zero)                                                 \
  F(isinf,       1, real,     magnitude(x) == infinity ? one : zero)                               \
  F(isfinite,    1, real,     magnitude(x) < infinity ? one : zero)                                \
  F(where,       3, ordered,  x != zero ? y : z)                                                   \
  F(logical_not, 1, ordered,  x == zero ? one : zero)                                              \
  F(logical_and, 2, ordered,  x == zero ? zero : y == zero ? zero : one)                           \
  F(logical_or,  2, ordered,  x != zero ? one : y != zero ? one : zero)                            \
  F(logical_xor, 2, ordered,  (x == zero) != (y == zero) ? one : zero)                             \
  F(bitwise_not, 1, bitwise,  ~x)                                                                  \
  F(bitwise_and, 2, bitwise,  x & y)                                                               \
  F(bitwise_or,  2, bitwise,  x | y)                                                               \
  F(bitwise_xor, 2, bitwise,  x ^ y)
// clang-format on

namespace weft::inline v1::detail::formulas {

#define WEFT_ENUMERATOR(name, ...) name,
enum class Formula : std::uint8_t { WEFT_FORMULAS(WEFT_ENUMERATOR) };
#undef WEFT_ENUMERATOR

enum class Domain : std::uint8_t { real, ordered, wrapping, bitwise };

struct FormulaDef {
  std::string_view name;
  /// How many of x, y, z and w the formula reads.
  std::size_t arity;
  Domain domain;
};

#define WEFT_DEFINITION(name, arity, domain, ...) FormulaDef{#name, arity, Domain::domain},
inline constexpr std::array definitions{WEFT_FORMULAS(WEFT_DEFINITION)};
#undef WEFT_DEFINITION

constexpr const FormulaDef& definition(Formula formula) { return definitions[static_cast<std::size_t>(formula)]; }

/// Whether the formula fails for integers if its second argument is 0.
constexpr bool divides(Formula formula) { return formula >= Formula::div_trunc && formula <= Formula::remainder; }

constexpr Formula formula_of(fused::Activation activation) {
  using enum Formula;
  constexpr std::array in_order{identity, relu, tanh, sigmoid, silu, gelu, gelu_tanh};
  static_assert(in_order.size() == fused::activations.size() + 1);
  return in_order[static_cast<std::size_t>(activation)];
}

}  // namespace weft::inline v1::detail::formulas
