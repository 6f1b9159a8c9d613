// The functions that the formulas of pointwise ops call, on the compiler's own vector types, which have the operators
// of numbers.
//
// The activations, `exp` and `erf` are computed in f32, to a relative error of about 1e-6. The other functions are
// computed in f64 and rounded once, because models rely on results such as `log2(8) == 3`. A lane that lies outside the
// range of the vector code is computed by the C library.
#if defined(WEFT_FUNCTIONS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_FUNCTIONS_HPP
#undef WEFT_FUNCTIONS_HPP
#else
#define WEFT_FUNCTIONS_HPP
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "exec/cpu/activations.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE::functions {

inline constexpr Index vector_bytes = HWY_MAX(lanes * sizeof(float), 16);
using Reals = float __attribute__((vector_size(vector_bytes)));
using Mask = std::int32_t __attribute__((vector_size(vector_bytes)));
using Signed = std::int64_t __attribute__((vector_size(vector_bytes)));
using Unsigned = std::uint64_t __attribute__((vector_size(vector_bytes)));

template <class T>
inline constexpr Index width = vector_bytes / sizeof(T);

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// `larger` and `smaller` return NaN if either argument is NaN, as ATen does.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return ((a < b) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
}
template <class V>
HWY_INLINE V smaller(V a, V b) {
  return ((b < a) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
}

inline constexpr std::int32_t sign_bit = std::numeric_limits<std::int32_t>::min();

HWY_INLINE Reals magnitude(Reals x) { return Reals(Mask(x) & ~sign_bit); }
HWY_INLINE Signed magnitude(Signed x) { return x < 0 ? Signed(-Unsigned(x)) : x; }
HWY_INLINE Reals copysign(Reals size, Reals sign) { return Reals(Mask(magnitude(size)) | (Mask(sign) & sign_bit)); }

/// Defines a function by an expression in `v`, which is the argument as a vector of Highway's.
#define WEFT_IN_F32(name, ...)                        \
  HWY_INLINE Reals name(Reals x) {                    \
    HWY_ALIGN float values[width<float>];             \
    std::memcpy(values, &x, sizeof x);                \
    for (Index i = 0; i < width<float>; i += lanes) { \
      const Vector v = hn::Load(floats, values + i);  \
      hn::Store(__VA_ARGS__, floats, values + i);     \
    }                                                 \
    std::memcpy(&x, values, sizeof x);                \
    return x;                                         \
  }

WEFT_IN_F32(floor, hn::Floor(v))
WEFT_IN_F32(trunc, hn::Trunc(v))
WEFT_IN_F32(rint, hn::Round(v))
WEFT_IN_F32(sqrt, hn::Sqrt(v))
WEFT_IN_F32(exp, HWY_NAMESPACE::exp(v))
WEFT_IN_F32(tanh, HWY_NAMESPACE::tanh(v))
WEFT_IN_F32(sigmoid, HWY_NAMESPACE::sigmoid(v))
WEFT_IN_F32(gelu, HWY_NAMESPACE::gelu(v))
WEFT_IN_F32(gelu_tanh, HWY_NAMESPACE::gelu_tanh(v))
WEFT_IN_F32(mish, HWY_NAMESPACE::mish(v))
WEFT_IN_F32(erfc_of_magnitude, HWY_NAMESPACE::erfc_of_magnitude(v))
// The Taylor series of erf(x) / x in x², which is enough below 0.75.
WEFT_IN_F32(erf_series, polynomial(v, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F, 0.00522397763F,
                                   -0.000854832702F, 0.00012055333F, -1.49256504e-05F))
#undef WEFT_IN_F32

HWY_INLINE Reals erfc(Reals x) {
  const Reals tail = erfc_of_magnitude(x);
  return x < 0 ? 2 - tail : tail;
}

HWY_INLINE Reals erf(Reals x) {
  return magnitude(x) < 0.75F ? x * erf_series(x * x) : copysign(1 - erfc_of_magnitude(x), x);
}

using Doubles = hn::ScalableTag<double>;
using Wide = hn::Vec<Doubles>;
inline constexpr Doubles doubles;

/// Computes `Fast` in the lanes that are `in_range`, and `slow` in the others.
template <Wide (*Fast)(Wide, Wide)>
HWY_INLINE Reals in_f64(Reals x, Reals y, Mask in_range, double (*slow)(double, double)) {
  using Both = double __attribute__((vector_size(2 * vector_bytes)));
  const Reals harmless = Reals{} + 0.5F;
  Both a = __builtin_convertvector(in_range ? x : harmless, Both);
  Both b = __builtin_convertvector(in_range ? y : harmless, Both);
  auto *const first = reinterpret_cast<double*>(&a), *const second = reinterpret_cast<double*>(&b);
  for (Index i = 0; i < width<float>; i += lanes_of<Doubles>)
    hn::StoreU(Fast(hn::LoadU(doubles, first + i), hn::LoadU(doubles, second + i)), doubles, first + i);
  Reals result = __builtin_convertvector(a, Reals);
  std::int64_t all_in_range = -1;
  for (Index i = 0; i < width<std::int64_t>; ++i) all_in_range &= Signed(in_range)[i];
  for (Index i = 0; all_in_range != -1 && i < width<float>; ++i) {
    if (!in_range[i]) result[i] = static_cast<float>(slow(x[i], y[i]));
  }
  return result;
}

/// Defines a function by the range of `x` and `y` in which the vector code holds, the scalar code, and the vector code.
#define WEFT_IN_F64(name, range, slow, ...)                                                            \
  HWY_INLINE Wide wide_##name(Wide x, [[maybe_unused]] Wide y) { return __VA_ARGS__; }                 \
  HWY_NOINLINE inline Reals name(Reals x, Reals y = Reals{}) {                                         \
    return in_f64<wide_##name>(x, y, range, [](double a, [[maybe_unused]] double b) { return slow; }); \
  }

HWY_INLINE Wide all(double value) { return hn::Set(doubles, value); }
HWY_INLINE Mask is_positive(Reals x) { return (x > 0) & (x < infinity); }

// The larger functions are not inlined, since several others build on them.
HWY_NOINLINE inline Wide wide_power_of_e(Wide x) { return hn::Exp(doubles, hn::Min(x, all(700))); }
HWY_NOINLINE inline Wide wide_logarithm(Wide x) { return hn::Log(doubles, x); }

WEFT_IN_F64(exp2, magnitude(x) < infinity, std::exp2(a), wide_power_of_e(hn::Mul(x, all(std::numbers::ln2))))
WEFT_IN_F64(expm1, magnitude(x) < 700, std::expm1(a), hn::Expm1(doubles, x))
WEFT_IN_F64(log, is_positive(x), std::log(a), wide_logarithm(x))
WEFT_IN_F64(log2, is_positive(x), std::log2(a), hn::Mul(wide_logarithm(x), all(std::numbers::log2e)))
WEFT_IN_F64(log10, is_positive(x), std::log10(a), hn::Mul(wide_logarithm(x), all(std::numbers::log10e)))
WEFT_IN_F64(log1p, is_positive(x + 1), std::log1p(a), hn::Log1p(doubles, x))
WEFT_IN_F64(sin, magnitude(x) < 39000, std::sin(a), hn::CallSin(doubles, x))
WEFT_IN_F64(cos, magnitude(x) < 39000, std::cos(a), hn::CallCos(doubles, x))
WEFT_IN_F64(tan, magnitude(x) < 39000, std::tan(a), hn::Div(hn::CallSin(doubles, x), hn::CallCos(doubles, x)))
WEFT_IN_F64(asin, magnitude(x) <= 1, std::asin(a), hn::Asin(doubles, x))
WEFT_IN_F64(acos, magnitude(x) <= 1, std::acos(a), hn::Acos(doubles, x))
WEFT_IN_F64(atan, magnitude(x) < infinity, std::atan(a), hn::CallAtan(doubles, x))
WEFT_IN_F64(atan2, (magnitude(x) < infinity) & is_positive(magnitude(y)), std::atan2(a, b),
            hn::Add(hn::CallAtan(doubles, hn::Div(x, y)),
                    hn::CopySign(hn::IfThenElseZero(hn::Lt(y, all(0)), all(std::numbers::pi)), x)))
WEFT_IN_F64(sinh, magnitude(x) < 700, std::sinh(a), hn::Sinh(doubles, x))
WEFT_IN_F64(cosh, magnitude(x) < 700, std::cosh(a),
            hn::Mul(hn::Add(wide_power_of_e(x), wide_power_of_e(hn::Neg(x))), all(0.5)))
WEFT_IN_F64(asinh, magnitude(x) < infinity, std::asinh(a), hn::Asinh(doubles, x))
WEFT_IN_F64(acosh, (x >= 1) & (x < infinity), std::acosh(a), hn::Acosh(doubles, x))
WEFT_IN_F64(atanh, magnitude(x) < 1, std::atanh(a), hn::Atanh(doubles, x))
WEFT_IN_F64(positive_power, is_positive(x) & (magnitude(y) < 1e6F), std::pow(a, b),
            wide_power_of_e(hn::Mul(y, wide_logarithm(x))))
// A quotient of at most 24 bits times y fits in an f64, so the remainder is exact.
WEFT_IN_F64(truncated_remainder, (magnitude(x) < magnitude(y) * 0x1p24F) & (magnitude(y) < infinity), std::fmod(a, b),
            hn::CopySign(hn::NegMulAdd(hn::Trunc(hn::Div(x, y)), y, x), x))
#undef WEFT_IN_F64

/// Zeros and negative bases with whole exponents are common, so they stay on the vector code.
HWY_INLINE Reals pow(Reals x, Reals y) {
  const Mask is_whole = y == trunc(y), is_odd = is_whole & (y / 2 != trunc(y / 2)), vanishes = (x == 0) & (y > 0);
  const Reals size = positive_power(vanishes ? x + 1 : is_whole ? magnitude(x) : x, y);
  const Reals result = vanishes ? Reals{} : size;
  return is_odd ? copysign(result, x) : result;
}

/// `std::lgamma` writes a global variable, so it is not thread-safe.
HWY_NOINLINE inline Reals lgamma(Reals x) {
  int sign = 0;
  for (Index i = 0; i < width<float>; ++i) x[i] = static_cast<float>(lgamma_r(x[i], &sign));
  return x;
}

HWY_INLINE Signed truncated_remainder(Signed x, Signed y) { return x % y; }
HWY_INLINE Signed truncated_quotient(Signed x, Signed y) { return x / y; }
HWY_INLINE Reals truncated_quotient(Reals x, Reals y) { return trunc(x / y); }

/// Whether a truncated remainder differs from the floored one, which has the sign of the divisor.
template <class V>
HWY_INLINE auto has_wrong_sign(V remainder, V divisor) {
  return (remainder != 0) & ((remainder < 0) != (divisor < 0));
}

template <class V>
HWY_INLINE V floored_remainder(V x, V y) {
  const V remainder = truncated_remainder(x, y);
  return has_wrong_sign(remainder, y) ? remainder + y : remainder;
}

HWY_INLINE Signed floored_quotient(Signed x, Signed y) { return has_wrong_sign(x % y, y) ? x / y - 1 : x / y; }

/// Uses the exact remainder, since `x / y` may round up to the next integer. A half is rounded down, as in ATen.
HWY_INLINE Reals floored_quotient(Reals x, Reals y) {
  const Reals remainder = truncated_remainder(x, y), truncated = (x - remainder) / y;
  const Reals quotient = has_wrong_sign(remainder, y) ? truncated - 1 : truncated, below = floor(quotient);
  return y == 0 ? x / y : quotient == 0 ? copysign(quotient, x / y) : quotient - below > 0.5F ? below + 1 : below;
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE::functions
HWY_AFTER_NAMESPACE();

#endif
