// Vector types, and loads and stores for whole, partial and strided vectors. Memory may hold `float`, `BFloat16` or
// `Float16`, but a vector always holds floats. The include guard admits this file once for each Highway target.
#if defined(WEFT_VECTORS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_VECTORS_HPP
#undef WEFT_VECTORS_HPP
#else
#define WEFT_VECTORS_HPP
#endif

#include <hwy/highway.h>

#include <type_traits>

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

inline constexpr Index line_bytes = 64, line_floats = line_bytes / sizeof(float);

template <class D>
inline constexpr Index lanes_of = hn::MaxLanes(D());

/// Hides from the compiler how a value was computed. GCC would otherwise keep each multiple of a stride in its own
/// register, and then spill those registers.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// The type of the lanes in which elements of type `T` are moved without conversion, and a vector of as many such lanes
/// as `D` has.
template <class T>
using Raw = std::conditional_t<std::is_same_v<T, float>, float, std::uint16_t>;
template <class T, class D>
using RawTag = hn::Rebind<Raw<T>, D>;

// Highway's own conversions are used only where they are single instructions. The others truncate, and do not know
// infinity or NaN.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
inline constexpr bool has_f16_instructions = true;
#else
inline constexpr bool has_f16_instructions = false;
#endif

/// The difference between the exponent biases of f32 and f16, in the position of an f32's exponent.
inline constexpr std::int32_t f16_rebias = (127 - 15) << 23;

/// Converts the bits of elements of type `T` to floats, exactly.
template <class T, class D>
HWY_INLINE hn::Vec<D> widen([[maybe_unused]] D d, hn::Vec<RawTag<T, D>> raw) {
  [[maybe_unused]] const hn::RebindToSigned<D> ints;
  if constexpr (std::is_same_v<T, float>) {
    return raw;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(ints, raw)));
  } else if constexpr (has_f16_instructions) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), raw));
  } else {
    const auto bits = hn::PromoteTo(ints, raw), size = hn::And(bits, hn::Set(ints, 0x7fff));
    const auto rebias = hn::Set(ints, f16_rebias);
    // Rebiasing twice gives infinity and NaN the largest exponent.
    const auto normal = hn::Add(hn::Add(hn::ShiftLeft<13>(size), rebias),
                                hn::IfThenElseZero(hn::Gt(size, hn::Set(ints, 0x7bff)), rebias));
    const auto subnormal = hn::BitCast(ints, hn::Mul(hn::ConvertTo(d, size), hn::Set(d, 0x1p-24F)));
    const auto sign = hn::ShiftLeft<16>(hn::Xor(bits, size));
    return hn::BitCast(d, hn::Or(sign, hn::IfThenElse(hn::Lt(size, hn::Set(ints, 0x400)), subnormal, normal)));
  }
}

/// Rounds unsigned lanes to the nearest even multiple of 2 to the power `Bits`, but does not clear the lower bits.
template <int Bits, class D>
HWY_INLINE hn::Vec<D> round_at(D d, hn::Vec<D> v) {
  const auto is_odd = hn::And(hn::ShiftRight<Bits>(v), hn::Set(d, 1));
  return hn::Add(hn::Add(v, hn::Set(d, (1 << (Bits - 1)) - 1)), is_odd);
}

/// Returns words whose upper halves are the floats rounded to bf16. A NaN becomes all ones, because rounding could turn
/// it into infinity or zero.
template <class D>
HWY_INLINE hn::Vec<hn::RebindToUnsigned<D>> rounded_to_bf16(D d, hn::Vec<D> v) {
  const hn::RebindToUnsigned<D> words;
  return hn::Or(round_at<16>(words, hn::BitCast(words, v)), hn::BitCast(words, hn::VecFromMask(d, hn::IsNaN(v))));
}

/// Converts floats to the bits of elements of type `T`, rounding to nearest even. NaN stays NaN.
template <class T, class D>
HWY_INLINE hn::Vec<RawTag<T, D>> narrow([[maybe_unused]] D d, hn::Vec<D> v) {
  [[maybe_unused]] const RawTag<T, D> raw;
  [[maybe_unused]] const hn::RebindToUnsigned<D> words;
  [[maybe_unused]] const hn::RebindToSigned<D> ints;
  if constexpr (std::is_same_v<T, float>) {
    return v;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::DemoteTo(raw, hn::BitCast(ints, hn::ShiftRight<16>(rounded_to_bf16(d, v))));
  } else if constexpr (has_f16_instructions) {
    return hn::BitCast(raw, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
  } else {
    const auto size = hn::Abs(v), half = hn::Set(d, 0.5F);
    const auto bits = hn::BitCast(words, size);
    const auto normal = hn::ShiftRight<13>(round_at<13>(words, hn::Sub(bits, hn::Set(words, f16_rebias))));
    // The last place of 0.5 is worth the smallest f16, so the addition does the rounding.
    const auto subnormal = hn::Sub(hn::BitCast(words, hn::Add(size, half)), hn::BitCast(words, half));
    auto result = hn::IfThenElse(hn::RebindMask(words, hn::Lt(size, hn::Set(d, 0x1p-14F))), subnormal, normal);
    result = hn::IfThenElse(hn::RebindMask(words, hn::Lt(size, hn::Set(d, 0x1p16F))), result, hn::Set(words, 0x7c00));
    result = hn::IfThenElse(hn::RebindMask(words, hn::Eq(v, v)), result, hn::Set(words, 0x7e00));
    const auto sign = hn::ShiftRight<16>(hn::Xor(hn::BitCast(words, v), bits));
    return hn::DemoteTo(raw, hn::BitCast(ints, hn::Or(sign, result)));
  }
}

/// Whether a masked load or store is a single instruction that cannot fault on the other lanes.
template <class D>
inline constexpr bool has_masks = !HWY_MEM_OPS_MIGHT_FAULT && (HWY_TARGET <= HWY_AVX3 || sizeof(hn::TFromD<D>) == 4);

/// Loads `count` lanes, fewer than a vector, and zeroes the other lanes. Without masks, the vector is loaded by halves.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, [[maybe_unused]] const hn::TFromD<D>* p, [[maybe_unused]] Index count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (has_masks<D>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, p);
  } else if constexpr (lanes_of<D> > 1) {
    const hn::Half<D> half;
    constexpr Index middle = lanes_of<D> / 2;
    if (count < middle) return hn::Combine(d, hn::Zero(half), load_lanes(half, p, count));
    return hn::Combine(d, load_lanes(half, p + middle, count - middle), hn::LoadU(half, p));
  }
#endif
  return hn::Zero(d);
}

/// Stores `count` lanes, fewer than a vector, of each of `Rows` vectors, in rows that lie `stride` apart. Before
/// AVX-512, a masked store is slower than storing by halves.
template <int Rows, class D>
HWY_INLINE void store_lanes(const hn::Vec<D>* v, D d, hn::TFromD<D>* p, Index stride, Index count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (lanes_of<D> == 16 && has_masks<D>) {
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) hn::BlendedStore(v[i], hn::FirstN(d, count), d, p + i * stride);
  } else if constexpr (lanes_of<D> > 1) {
    const hn::Half<D> half;
    constexpr Index middle = lanes_of<D> / 2;
    hn::Vec<hn::Half<D>> rest[Rows];
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) rest[i] = hn::LowerHalf(half, v[i]);
    if (count & middle) {
      WEFT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        hn::StoreU(rest[i], half, p + i * stride);
        rest[i] = hn::UpperHalf(half, v[i]);
      }
      p += middle;
    }
    store_lanes<Rows>(rest, half, p, stride, count);
  }
#else
  (void)v, (void)d, (void)p, (void)stride, (void)count;
#endif
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_whole(D d, const T* p) {
#if HWY_TARGET == HWY_AVX2
  // The load fills both blocks at no extra cost, and then one shuffle does the work of an extension and a shift.
  if constexpr (std::is_same_v<T, BFloat16> && lanes_of<D> == 8) {
    alignas(32) static constexpr std::uint32_t order[8] = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                                           0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080};
    const hn::RebindToUnsigned<D> words;
    const auto both = hn::LoadDup128(hn::Repartition<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(p));
    return hn::BitCast(d, hn::TableLookupBytesOr0(both, hn::Load(words, opaque(+order))));
  }
#endif
  return widen<T>(d, hn::LoadU(RawTag<T, D>(), reinterpret_cast<const Raw<T>*>(p)));
}

template <class D, class T>
HWY_INLINE void store_whole(hn::Vec<D> v, D d, T* p) {
  hn::StoreU(narrow<T>(d, v), RawTag<T, D>(), reinterpret_cast<Raw<T>*>(p));
}

/// Stores two consecutive vectors, which for bf16 is faster than storing each.
template <class D, class T>
HWY_INLINE void store_pair(hn::Vec<D> first, hn::Vec<D> second, D d, T* p) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::Repartition<std::uint16_t, D> halves;
    const auto low = hn::BitCast(halves, rounded_to_bf16(d, first)),
               high = hn::BitCast(halves, rounded_to_bf16(d, second));
    return hn::StoreU(hn::ConcatOdd(halves, high, low), halves, reinterpret_cast<std::uint16_t*>(p));
  }
#endif
  store_whole(first, d, p);
  store_whole(second, d, p + lanes_of<D>);
}

/// Loads `count` elements, fewer than a vector, and zeroes the other lanes.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_partial(D d, const T* p, Index count) {
  return widen<T>(d, load_lanes(RawTag<T, D>(), reinterpret_cast<const Raw<T>*>(p), count));
}

/// Stores `count` elements, fewer than a vector.
template <class D, class T>
HWY_INLINE void store_partial(hn::Vec<D> v, D d, T* p, Index count) {
  const auto raw = narrow<T>(d, v);
  store_lanes<1>(&raw, RawTag<T, D>(), reinterpret_cast<Raw<T>*>(p), 0, count);
}

/// Loads up to a vector of elements that lie `stride` apart. Lanes from `count` on are unspecified.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_strided(D d, const T* p, Index stride, Index count) {
  if (stride == 1) return count >= lanes_of<D> ? load_whole(d, p) : load_partial(d, p, count);
  const auto* const raw = reinterpret_cast<const Raw<T>*>(p);
  if (stride == 0) return widen<T>(d, hn::Set(RawTag<T, D>(), *raw));
  HWY_ALIGN Raw<T> values[lanes_of<D>] = {};
  for (Index i = 0; i < count && i < lanes_of<D>; ++i) values[i] = raw[i * stride];
  return widen<T>(d, hn::Load(RawTag<T, D>(), values));
}

template <class D, class T>
HWY_INLINE void store_strided(hn::Vec<D> v, D d, T* p, Index stride, Index count) {
  if (stride == 1) return count >= lanes_of<D> ? store_whole(v, d, p) : store_partial(v, d, p, count);
  HWY_ALIGN Raw<T> values[lanes_of<D>];
  hn::Store(narrow<T>(d, v), RawTag<T, D>(), values);
  for (Index i = 0; i < count && i < lanes_of<D>; ++i) reinterpret_cast<Raw<T>*>(p)[i * stride] = values[i];
}

/// Addresses to prefetch are integers because they may lie outside every operand, which is legal for a prefetch but not
/// for a pointer.
template <class T>
HWY_INLINE std::uintptr_t address_of(const T* p, Index offset = 0) {
  return reinterpret_cast<std::uintptr_t>(p) + offset * sizeof(T);
}

/// Prefetches into L2, for data that is needed later.
HWY_INLINE void prefetch_far(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

HWY_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
