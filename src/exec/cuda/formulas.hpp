// The pointwise ops of the GPU, as f32 expressions in their first four arguments: x, y, z and w. Each formula has the
// short name of its op.
#pragma once

#include <cstdint>

// clang-format off
#define WEFT_GPU_FORMULAS(F)                                                \
  F(identity, x)                                                            \
  F(add, x + z * y)                                                         \
  F(sub, x - z * y)                                                         \
  F(rsub, y - z * x)                                                        \
  F(mul, x * y)                                                             \
  F(div, x / y)                                                             \
  F(addcmul, x + w * y * z)                                                 \
  F(addcdiv, x + w * y / z)                                                 \
  F(lerp, fabsf(z) < 0.5F ? x + z * (y - x) : y - (y - x) * (1 - z))        \
  F(neg, -x)                                                                \
  F(abs, fabsf(x))                                                          \
  F(sign, (x > 0) - (x < 0))                                                \
  F(floor, floorf(x))                                                       \
  F(ceil, ceilf(x))                                                         \
  F(trunc, truncf(x))                                                       \
  F(round, rintf(x))                                                        \
  F(square, x * x)                                                          \
  F(sqrt, sqrtf(x))                                                         \
  F(rsqrt, rsqrtf(x))                                                       \
  F(reciprocal, 1 / x)                                                      \
  F(pow, powf(x, y))                                                        \
  F(exp, expf(x))                                                           \
  F(expm1, expm1f(x))                                                       \
  F(log, logf(x))                                                           \
  F(log1p, log1pf(x))                                                       \
  F(sin, sinf(x))                                                           \
  F(cos, cosf(x))                                                           \
  F(erf, erff(x))                                                           \
  F(maximum, larger(x, y))                                                  \
  F(minimum, smaller(x, y))                                                 \
  F(clamp_min, larger(x, y))                                                \
  F(clamp_max, smaller(x, y))                                               \
  F(clamp, smaller(larger(x, y), z))                                        \
  F(hardtanh, smaller(larger(x, y), z))                                     \
  F(relu6, smaller(larger(x, 0), 6))                                        \
  F(hardsigmoid, smaller(larger(x + 3, 0), 6) / 6)                          \
  F(hardswish, x * smaller(larger(x + 3, 0), 6) / 6)                        \
  F(leaky_relu, x > 0 ? x : x * y)                                          \
  F(elu, x > 0 ? x * z : expm1f(x * w) * y * z)                             \
  F(softplus, x * y > z ? x : log1pf(expf(x * y)) / y)                      \
  F(eq, x == y)                                                             \
  F(ne, x != y)                                                             \
  F(lt, x < y)                                                              \
  F(le, x <= y)                                                             \
  F(gt, x > y)                                                              \
  F(ge, x >= y)                                                             \
  F(logical_not, x == 0)                                                    \
  F(logical_and, x != 0 && y != 0)                                          \
  F(logical_or, x != 0 || y != 0)                                           \
  F(where, x != 0 ? y : z)                                                  \
  F(masked_fill, y != 0 ? z : x)
// clang-format on

namespace weft::inline v1::detail::gpu {

#define WEFT_NAME(name, expression) name,
enum class Formula : std::uint8_t { WEFT_GPU_FORMULAS(WEFT_NAME) };
#undef WEFT_NAME

}  // namespace weft::inline v1::detail::gpu
