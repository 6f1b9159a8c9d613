// Vectors, and the ways to move them at the edge of an operand. The guard admits the file once for each target.
#if defined(WEFT_GEMM_VECTOR_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_VECTOR_HPP
#undef WEFT_GEMM_VECTOR_HPP
#else
#define WEFT_GEMM_VECTOR_HPP
#endif

#include <hwy/highway.h>

#include "exec/cpu/gemm_kernel.hpp"

// Unrolls a loop of constant length completely: one rolled loop over a tile would move all of it from registers to
// memory. The address sanitizer does that anyway, and would take several times as long to compile.
#if HWY_IS_ASAN || defined(__SANITIZE_ADDRESS__)
#define WEFT_UNROLL
#else
#define WEFT_UNROLL HWY_UNROLL(24)
#endif

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr Index lanes = hn::MaxLanes(floats);
inline constexpr int vector_registers = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

inline constexpr Index line_floats = 16;

template <class D>
inline constexpr Index lanes_of = hn::MaxLanes(D());

/// Loads `count` floats, fewer than a vector, and zeros. Masked loads may fault on the rest, so it goes by halves.
template <class D>
HWY_INLINE hn::Vec<D> load_partial(D d, [[maybe_unused]] const float* p, [[maybe_unused]] Index count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if constexpr (lanes_of<D> == 1) {
    return hn::Zero(d);
  } else {
    const hn::Half<D> half;
    constexpr Index middle = lanes_of<D> / 2;
    if (count < middle) return hn::Combine(d, hn::Zero(half), load_partial(half, p, count));
    return hn::Combine(d, load_partial(half, p + middle, count - middle), hn::LoadU(half, p));
  }
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, p);
#endif
}

/// Stores `count` floats, fewer than a vector.
template <class D>
HWY_INLINE void store_partial(hn::Vec<D> v, D d, float* p, Index count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (lanes_of<D> == 16 && !HWY_MEM_OPS_MIGHT_FAULT) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, p);
  } else if constexpr (lanes_of<D> > 1) {
    const hn::Half<D> half;
    constexpr Index middle = lanes_of<D> / 2;
    if (count < middle) return store_partial(hn::LowerHalf(half, v), half, p, count);
    hn::StoreU(hn::LowerHalf(half, v), half, p);
    store_partial(hn::UpperHalf(half, v), half, p + middle, count - middle);
  }
#else
  (void)v, (void)d, (void)p, (void)count;
#endif
}

/// Loads up to a vector of floats that lie `stride` apart. Lanes from `count` on are unspecified.
template <class D>
HWY_INLINE hn::Vec<D> load_strided(D d, const float* p, Index stride, Index count) {
  if (stride == 1) return count >= lanes_of<D> ? hn::LoadU(d, p) : load_partial(d, p, count);
  if (stride == 0) return hn::Set(d, *p);
  HWY_ALIGN float values[lanes_of<D>] = {};
  for (Index i = 0; i < count && i < lanes_of<D>; ++i) values[i] = p[i * stride];
  return hn::Load(d, values);
}

template <class D>
HWY_INLINE void store_strided(hn::Vec<D> v, D d, float* p, Index stride, Index count) {
  if (stride == 1) return count >= lanes_of<D> ? hn::StoreU(v, d, p) : store_partial(v, d, p, count);
  HWY_ALIGN float values[lanes_of<D>];
  hn::Store(v, d, values);
  for (Index i = 0; i < count && i < lanes_of<D>; ++i) p[i * stride] = values[i];
}

/// The address is an integer because it may lie outside every operand, which a hint is allowed to.
HWY_INLINE void prefetch(const float* p, Index offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(p) + offset * sizeof(float);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Where sums go: c = alpha * sum + beta * bias.
struct Epilogue {
  cpu::Matrix<const float> bias;
  cpu::Matrix<float> c;
  float alpha, beta;

  /// Finishes up to a vector of elements from (i, j) on, whatever the strides.
  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> sum, Index i, Index j, Index count) const {
    sum = hn::Mul(sum, hn::Set(d, alpha));
    if (bias.data) {
      sum = hn::MulAdd(load_strided(d, from(bias, i, j).data, bias.column_stride, count), hn::Set(d, beta), sum);
    }
    store_strided(sum, d, c.data + i * c.row_stride + j * c.column_stride, c.column_stride, count);
  }
};

/// The epilogue whose element (0, 0) is the product's (i, j). Its bias is null unless it counts.
HWY_INLINE Epilogue epilogue_of(const cpu::Gemm& g, Index i = 0, Index j = 0) {
  Epilogue out{from(g.bias, i, j), from(g.c, i, j), g.alpha, g.beta};
  if (g.beta == 0) out.bias.data = nullptr;
  return out;
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
