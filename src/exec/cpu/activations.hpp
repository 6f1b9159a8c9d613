// The activation functions, on vectors. The polynomials are minimax fits of the relative error. A NaN input always
// gives NaN.
#if defined(WEFT_ACTIVATIONS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ACTIVATIONS_HPP
#undef WEFT_ACTIVATIONS_HPP
#else
#define WEFT_ACTIVATIONS_HPP
#endif

#include "exec/cpu/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

HWY_INLINE Vector all(float value) { return hn::Set(floats, value); }

/// The coefficients are in order of increasing degree, starting with the constant term.
template <class... Rest>
HWY_INLINE Vector polynomial([[maybe_unused]] Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

/// Returns max(x, bound), or NaN if x is NaN. The native maximum treats NaN differently in each instruction set.
HWY_INLINE Vector at_least(Vector x, float bound) { return hn::IfThenElse(hn::Lt(x, all(bound)), all(bound), x); }

template <class D>
HWY_INLINE hn::Vec<D> relu(D d, hn::Vec<D> x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x);
}

/// exp(x) = 2ⁿ exp(r), where r is small.
struct SplitExp {
  /// Adding this rounds a number to an integer n, and leaves the biased exponent of 2ⁿ in the lowest bits.
  static constexpr float shifter = 0x1.8p23F + 127;

  HWY_INLINE explicit SplitExp(Vector x) {
    constexpr float log2_e = 1.44269504F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    shifted = hn::MulAdd(x, all(log2_e), all(shifter));
    n = hn::Sub(shifted, all(shifter));
    const Vector r = hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), x));
    near_one = polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.00836871564F, 0.00138146023F);
  }

  static HWY_INLINE Vector power_of_two(Vector shifted_exponent) {
    return hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted_exponent)));
  }

  Vector shifted, n, near_one;
};

/// exp(x), for x below 88. A result that would be subnormal becomes 0.
HWY_INLINE Vector exp_of_negative(Vector x) {
  constexpr float least = -87.3F;
  const SplitExp split(at_least(x, least));
  return hn::IfThenZeroElse(hn::Lt(x, all(least)), hn::Mul(split.near_one, SplitExp::power_of_two(split.shifted)));
}

/// exp(x), for any x. 2ⁿ is applied in two halves, so that the result can overflow or be subnormal.
HWY_INLINE Vector exp(Vector x) {
  const auto vanishes = hn::Lt(x, all(-104));
  const SplitExp split(hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, all(89)), all(89), x)));
  const Vector first = hn::MulAdd(split.n, all(0.5F), all(SplitExp::shifter));
  const Vector second = hn::Sub(split.shifted, hn::Sub(first, all(SplitExp::shifter)));
  return hn::IfThenZeroElse(
      vanishes, hn::Mul(hn::Mul(split.near_one, SplitExp::power_of_two(first)), SplitExp::power_of_two(second)));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector above = polynomial(square, 1.0F, 0.133839801F, 0.00349899638F, 2.06612694e-05F, 1.34198315e-08F);
  const Vector below = polynomial(square, 1.0F, 0.46717301F, 0.0258902088F, 0.000329103903F, 7.80473329e-07F);
  const Vector size = hn::Div(hn::Mul(hn::Abs(x), above), below);
  return hn::CopySign(hn::IfThenElse(hn::Or(hn::Gt(square, all(81)), hn::Gt(size, all(1))), all(1), size), x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(all(1), small));
}

/// Φ(-|x|) = exp(-x² / 2) P(1 / (1 + 0.3 |x|)), which stays accurate far into the tail.
HWY_INLINE Vector normal_tail(Vector x) {
  const Vector t = hn::Div(all(1), hn::MulAdd(hn::Abs(x), all(0.3F), all(1)));
  const Vector factor = polynomial(t, 0.119623266F, 0.120845526F, 0.0993471518F, 0.130416334F, -0.057167124F,
                                   0.2101181F, -0.159378126F, 0.0361948088F);
  return hn::Mul(hn::Mul(t, factor), exp_of_negative(hn::Mul(hn::Mul(x, x), all(-0.5F))));
}

/// erfc(|x|) = 2 Φ(-√2 |x|)
HWY_INLINE Vector erfc_of_magnitude(Vector x) { return hn::Mul(normal_tail(hn::Mul(x, all(1.41421356F))), all(2)); }

/// x Φ(x)
HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(x);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail)));
}

/// (1 + tanh(u)) / 2 = sigmoid(2 u)
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float factor = 1.59576912F;  // sqrt(8 / π)
  return hn::Mul(x, sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), factor, factor * 0.044715F))));
}

/// tanh(log(1 + e)) = u / (u + 2), where u = e (e + 2). From x = 20 on, that is 1.
HWY_INLINE Vector mish(Vector x) {
  const Vector e = exp_of_negative(hn::IfThenElse(hn::Gt(x, all(20)), all(20), x)), u = hn::Mul(e, hn::Add(e, all(2)));
  return hn::Mul(x, hn::Div(u, hn::Add(u, all(2))));
}

template <cpu::Activation Kind>
HWY_INLINE Vector activated(Vector x) {
  using enum cpu::Activation;
  if constexpr (Kind == relu) return HWY_NAMESPACE::relu(floats, x);
  if constexpr (Kind == tanh) return HWY_NAMESPACE::tanh(x);
  if constexpr (Kind == sigmoid) return HWY_NAMESPACE::sigmoid(x);
  if constexpr (Kind == silu) return hn::Mul(x, HWY_NAMESPACE::sigmoid(x));
  if constexpr (Kind == gelu) return HWY_NAMESPACE::gelu(x);
  if constexpr (Kind == gelu_tanh) return HWY_NAMESPACE::gelu_tanh(x);
  return x;
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
