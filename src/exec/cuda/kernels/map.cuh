// Pointwise ops, casts and fills, from the formulas that the CPU's kernels also expand.
#pragma once

#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {
namespace functions {

using gpu::larger, gpu::smaller;
using Signed = std::int64_t;
using Unsigned = std::uint64_t;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

// A function whose code is long is called, not expanded for each element of an octet.
#define WEFT_CALLED(name, ...) \
  __device__ __noinline__ inline float name(float x, [[maybe_unused]] float y = 0) { return __VA_ARGS__; }
#define WEFT_EXPANDED(name, ...) \
  __device__ __forceinline__ float name(float x, [[maybe_unused]] float y = 0) { return __VA_ARGS__; }
WEFT_EXPANDED(magnitude, fabsf(x))
WEFT_EXPANDED(copysign, copysignf(x, y))
WEFT_EXPANDED(floor, floorf(x))
WEFT_EXPANDED(trunc, truncf(x))
WEFT_EXPANDED(rint, rintf(x))
WEFT_EXPANDED(sqrt, sqrtf(x))
WEFT_EXPANDED(exp, expf(x))
WEFT_EXPANDED(exp2, exp2f(x))
WEFT_EXPANDED(tanh, tanhf(x))
WEFT_EXPANDED(truncated_quotient, truncf(x / y))
WEFT_CALLED(pow, powf(x, y))
WEFT_CALLED(expm1, expm1f(x))
WEFT_CALLED(log, logf(x))
WEFT_CALLED(log2, log2f(x))
WEFT_CALLED(log10, log10f(x))
WEFT_CALLED(log1p, log1pf(x))
WEFT_CALLED(sin, sinf(x))
WEFT_CALLED(cos, cosf(x))
WEFT_CALLED(tan, tanf(x))
WEFT_CALLED(asin, asinf(x))
WEFT_CALLED(acos, acosf(x))
WEFT_CALLED(atan, atanf(x))
WEFT_CALLED(atan2, atan2f(x, y))
WEFT_CALLED(sinh, sinhf(x))
WEFT_CALLED(cosh, coshf(x))
WEFT_CALLED(asinh, asinhf(x))
WEFT_CALLED(acosh, acoshf(x))
WEFT_CALLED(atanh, atanhf(x))
WEFT_CALLED(erf, erff(x))
WEFT_CALLED(erfc, erfcf(x))
WEFT_CALLED(lgamma, lgammaf(x))
WEFT_CALLED(truncated_remainder, fmodf(x, y))
#undef WEFT_CALLED
#undef WEFT_EXPANDED

/// tanh(log(1 + e)) = u / (u + 2), where u = e (e + 2). From x = 20 on, that is 1.
__device__ __forceinline__ float mish(float x) {
  const float e = __expf(fminf(x, 20)), u = e * (e + 2);
  return x * __fdividef(u, u + 2);
}

__device__ __forceinline__ Signed larger(Signed x, Signed y) { return x < y ? y : x; }
__device__ __forceinline__ Signed smaller(Signed x, Signed y) { return y < x ? y : x; }
__device__ __forceinline__ Signed negated(Signed x) { return static_cast<Signed>(0 - static_cast<Unsigned>(x)); }
__device__ __forceinline__ Signed magnitude(Signed x) { return x < 0 ? negated(x) : x; }
__device__ __forceinline__ Signed truncated_quotient(Signed x, Signed y) { return y == -1 ? negated(x) : x / y; }
__device__ __forceinline__ Signed truncated_remainder(Signed x, Signed y) { return y == -1 ? 0 : x % y; }

/// A negative power of an integer is 0, unless the integer is 1 or -1.
__device__ inline Signed pow(Signed base, Signed exponent) {
  if (exponent < 0) return base == -1 ? 1 + 2 * (exponent % 2) : base == 1;
  Unsigned result = 1;
  for (auto square = static_cast<Unsigned>(base); exponent > 0; exponent /= 2, square *= square)
    result *= exponent % 2 == 1 ? square : 1;
  return static_cast<Signed>(result);
}

/// Whether a truncated remainder differs from the floored one, which has the sign of the divisor.
template <class T>
__device__ __forceinline__ bool has_wrong_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

template <class T>
__device__ __forceinline__ T floored_remainder(T x, T y) {
  const T remainder = truncated_remainder(x, y);
  return has_wrong_sign(remainder, y) ? remainder + y : remainder;
}

__device__ __forceinline__ Signed floored_quotient(Signed x, Signed y) {
  return truncated_quotient(x, y) - has_wrong_sign(truncated_remainder(x, y), y);
}

/// Uses the exact remainder, since `x / y` may round up to the next integer. A half is rounded down, as in ATen.
__device__ __noinline__ inline float floored_quotient(float x, float y) {
  const float remainder = truncated_remainder(x, y), quotient = (x - remainder) / y - has_wrong_sign(remainder, y);
  if (y == 0 || quotient == 0) return y == 0 ? x / y : copysign(0, x / y);
  return floor(quotient) + (quotient - floor(quotient) > 0.5F);
}

#define WEFT_FUNCTION(name, arity, domain, ...)                                                                        \
  template <class T>                                                                                                   \
  __device__ __forceinline__ T name##_formula(T x, [[maybe_unused]] T y, [[maybe_unused]] T z, [[maybe_unused]] T w) { \
    [[maybe_unused]] const T zero = 0, one = 1;                                                                        \
    return __VA_ARGS__;                                                                                                \
  }
WEFT_FORMULAS(WEFT_FUNCTION)
#undef WEFT_FUNCTION

}  // namespace functions

/// Replaces the first operand with the result. `T` is always float, but keeps the bitwise formulas from being compiled.
template <class T = float>
__device__ __forceinline__ void apply(Formula formula, Octet (&v)[4]) {
#define WEFT_CASE(name, arity, domain, ...)                                                             \
  case Formula::name:                                                                                   \
    if constexpr (formulas::Domain::domain != formulas::Domain::bitwise) {                              \
      _Pragma("unroll") for (int i = 0; i < octet; ++i) v[0].values[i] =                                \
          functions::name##_formula<T>(v[0].values[i], v[1].values[i], v[2].values[i], v[3].values[i]); \
    }                                                                                                   \
    return;
  switch (formula) { WEFT_FORMULAS(WEFT_CASE) }
#undef WEFT_CASE
}

template <class T = std::int64_t>
__device__ __forceinline__ T apply(Formula formula, const T (&v)[4]) {
  using formulas::Domain;
  // The power of an integer is the one formula that only the CPU's reference kernel has.
#define WEFT_CASE(name, arity, domain, ...)                                                               \
  case Formula::name:                                                                                     \
    if constexpr (Domain::domain != Domain::real || Formula::name == Formula::pow) {                      \
      using Operand = std::conditional_t<Domain::domain == Domain::wrapping, std::make_unsigned_t<T>, T>; \
      return static_cast<T>(functions::name##_formula<Operand>(v[0], v[1], v[2], v[3]));                  \
    }                                                                                                     \
    break;
  switch (formula) { WEFT_FORMULAS(WEFT_CASE) }
#undef WEFT_CASE
  return 0;
}

__device__ __noinline__ inline Octet rounded_to(Element element, Octet x) {
  if (element == Element::f16) transform(x.values, [](float value) { return __half2float(__float2half(value)); });
  if (element == Element::bf16)
    transform(x.values, [](float value) { return __bfloat162float(__float2bfloat16(value)); });
  return x;
}

__device__ __forceinline__ void run_map(const DeviceLoop& loop) {
  const LoopArguments& arguments = loop.arguments;
  const int arity = arguments.arity;
  for_each_run<5, octet>(loop, [&](std::byte* const(&starts)[5], std::uint32_t position) {
    const int count = count_at(loop, position);
    Place places[4];
    Octet v[4] = {};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (k >= arity) break;
      places[k] = Place(loop.views[k + 1], starts[k + 1], position, count);
      places[k].start_load(loop.views[k + 1], v[k]);
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (k >= arity) break;
      places[k].finish_load(loop.views[k + 1], count, arguments.reals[k], v[k]);
      if (arguments.rounded >> k & 1) v[k] = rounded_to(arguments.common, v[k]);
    }
    apply(arguments.formula, v);
    activate(arguments.activation, v[0]);
    Place(loop.views[0], starts[0], position, count).store(loop.views[0], count, v[0]);
  });
}

/// Returns what an integer becomes in a narrower integer dtype.
__device__ __forceinline__ std::int64_t wrapped_to(Element element, std::int64_t x) {
  return element == Element::i32   ? static_cast<std::int32_t>(x)
         : element == Element::i16 ? static_cast<std::int16_t>(x)
         : element == Element::i8  ? static_cast<std::int8_t>(x)
         : element == Element::u8  ? static_cast<std::uint8_t>(x)
                                   : x;
}

__device__ __forceinline__ void run_integer_map(const DeviceLoop& loop, Faults* faults) {
  const LoopArguments& arguments = loop.arguments;
  for_each_run<5, 1>(loop, [&](std::byte* const(&starts)[5], std::uint32_t position) {
    std::int64_t v[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const DeviceView& view = loop.views[k + 1];
      v[k] = view.home == Home::none ? arguments.integers[k]
                                     : load_integer(starts[k + 1] + position * view.strides[0], view.element);
      if (arguments.rounded >> k & 1) v[k] = wrapped_to(arguments.common, v[k]);
    }
    if (formulas::divides(arguments.formula) && v[1] == 0) faults->division = 1, v[1] = 1;
    const std::int64_t result = apply(arguments.formula, v);
    with_type(loop.views[0].element, [&]<class T>(T*) {
      using Wide = std::conditional_t<std::is_arithmetic_v<T>, std::int64_t, float>;
      *reinterpret_cast<T*>(starts[0] + position * loop.views[0].strides[0]) =
          static_cast<T>(static_cast<Wide>(result));
    });
  });
}

}  // namespace weft::inline v1::detail::gpu
