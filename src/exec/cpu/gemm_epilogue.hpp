// The epilogue turns the sums of a product into c = activation(alpha * sum + beta * bias). Only relu is applied in
// registers. `finish_activation` applies any other activation while c is still in L1.
#if defined(WEFT_GEMM_EPILOGUE_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_EPILOGUE_HPP
#undef WEFT_GEMM_EPILOGUE_HPP
#else
#define WEFT_GEMM_EPILOGUE_HPP
#endif

#include "exec/cpu/row_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// The rows of `c` and of `bias` are contiguous. The bias may be `c` itself.
struct Epilogue {
  enum Step : unsigned { scales = 1, adds_bias = 2, applies_relu = 4 };

  float* c;
  const float* bias;
  Index c_stride, bias_stride;
  float alpha, beta;
  /// The steps that are needed, so that one test can skip them all.
  unsigned steps;
};

/// Returns zeros that GCC cannot hoist out of a loop, where they would take a register from the sums.
template <class D>
HWY_INLINE hn::Vec<D> new_zero([[maybe_unused]] D d) {
#if HWY_TARGET == HWY_AVX2 && !HWY_COMPILER_CLANG
  hn::Vec<D> zero;
  asm volatile("vxorps %x0, %x0, %x0" : "=x"(zero.raw));
  return zero;
#else
  return hn::Zero(d);
#endif
}

/// x86's maximum returns its second operand if that is NaN, so there relu is one instruction.
template <class D>
HWY_INLINE hn::Vec<D> quick_relu([[maybe_unused]] hn::Vec<D> zero, hn::Vec<D> x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(zero, x);
#else
  return relu(D(), x);
#endif
}

/// Finishes and stores a tile of sums, whose first element is (top, left). Sum t is vector `t % Vectors` of row
/// `t / Vectors`. Of the last vector of each row, only the first `last` lanes exist, or all if `last` is greater.
template <int Rows, int Vectors, class D>
HWY_INLINE void store_tile(D d, const Epilogue& out, hn::Vec<D> (&sum)[Rows * Vectors], Index top, Index left,
                           Index last) {
  constexpr Index width = lanes_of<D>;
  if (out.steps != 0) {
    if (HWY_UNLIKELY(out.steps & Epilogue::scales)) {
      WEFT_UNROLL
      for (hn::Vec<D>& value : sum) value = hn::Mul(value, hn::Set(d, out.alpha));
    }
    if (out.steps & Epilogue::adds_bias) {
      const float *row = out.bias + top * out.bias_stride + left, *edge = row + (Vectors - 1) * width;
      Index edge_stride = out.bias_stride;
      // Partial vectors are copied in a loop, because loading one takes a lot of code.
      HWY_ALIGN float copies[Rows * width];
      if (HWY_UNLIKELY(last < width)) {
        for (int i = opaque(edge_stride == 0 ? 1 : Rows); i-- > 0;)
          hn::Store(load_partial(d, edge + i * edge_stride, last), d, copies + i * width);
        edge = copies;
        edge_stride = edge_stride == 0 ? 0 : width;
      }
      const hn::Vec<D> beta = hn::Set(d, out.beta);
      WEFT_UNROLL
      for (int t = 0; t < Rows * Vectors; ++t) {
        const bool is_last = t % Vectors == Vectors - 1;
        sum[t] = hn::MulAdd(hn::LoadU(d, is_last ? edge : row + t % Vectors * width), beta, sum[t]);
        if (is_last && Vectors > 1) row = opaque(row + out.bias_stride);
        if (is_last) edge = opaque(edge + edge_stride);
      }
    }
    if (out.steps & Epilogue::applies_relu) {
      const hn::Vec<D> zero = new_zero(d);
      WEFT_UNROLL
      for (hn::Vec<D>& value : sum) value = quick_relu<D>(zero, value);
    }
  }
  const Index stride = out.c_stride;
  float* row = out.c + top * stride + left;
  if (HWY_LIKELY(last >= width)) {
    WEFT_UNROLL
    for (int t = 0; t < Rows * Vectors; ++t) {
      if (t > 0 && t % Vectors == 0) row = opaque(row + stride);
      hn::StoreU(sum[t], d, row + t % Vectors * width);
    }
    return;
  }
  hn::Vec<D> edge[Rows];
  WEFT_UNROLL
  for (int t = 0; t < Rows * Vectors; ++t) {
    if (t % Vectors == Vectors - 1) {
      edge[t / Vectors] = sum[t];
    } else {
      hn::StoreU(sum[t], d, row + t / Vectors * stride + t % Vectors * width);
    }
  }
  store_lanes<Rows>(edge, d, row + (Vectors - 1) * width, stride, last);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
