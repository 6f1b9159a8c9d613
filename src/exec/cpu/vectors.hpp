// Vector types, and loads and stores for partial and strided vectors. The include guard admits this file once for each
// Highway target.
#if defined(WEFT_VECTORS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_VECTORS_HPP
#undef WEFT_VECTORS_HPP
#else
#define WEFT_VECTORS_HPP
#endif

#include <hwy/highway.h>

#include "exec/cpu/simd.hpp"

// Unrolls a loop of constant length completely. A single rolled loop over a tile would force the whole tile out of
// registers and into memory. The address sanitizer keeps tiles in memory anyway, and unrolling would make its builds
// several times slower.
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

/// Loads `count` floats, fewer than a vector, and zeroes the other lanes. On targets where a masked load may fault on
/// the other lanes, the vector is loaded by halves.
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

/// Addresses to prefetch are integers because they may lie outside every operand, which is legal for a prefetch but not
/// for a pointer.
HWY_INLINE std::uintptr_t address_of(const float* p, Index offset = 0) {
  return reinterpret_cast<std::uintptr_t>(p) + offset * sizeof(float);
}

HWY_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Hides from the compiler how a value was computed. GCC would otherwise keep each multiple of a stride in its own
/// register, and then spill those registers.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
