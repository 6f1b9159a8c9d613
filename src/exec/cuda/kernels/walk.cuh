// Walks the views of a loop, and reads and writes their elements. An octet is eight adjacent elements of a row, as f32.
// A view may lie in global or in shared memory, so all addresses here are generic.
#pragma once

#include "exec/cuda/kernels/common.cuh"
#include "exec/cuda/loop.hpp"

namespace weft::inline v1::detail::gpu {

/// Finds the start of a row in each of the first N views. `Inner` dimensions make up the row.
template <int N, int Inner = 1>
__device__ __forceinline__ void locate(const DeviceLoop& loop, std::uint32_t row, std::byte* (&starts)[N],
                                       const DeviceView* views) {
#pragma unroll
  for (int i = 0; i < N; ++i) starts[i] = views[i].data;
#pragma unroll 1
  for (std::uint32_t d = Inner; row > 0; ++d) {
    const std::uint32_t size = loop.sizes[d], rest = row < size ? 0 : row / size, position = row - rest * size;
#pragma unroll
    for (int i = 0; i < N; ++i) starts[i] += position * views[i].strides[d];
    row = rest;
  }
}

/// Divides the loop's rows among the block, in runs of `Run` elements. `visit` takes the start of the row in each of
/// the first N views, and the position of the run in the row.
template <int N, int Run, class Visit>
__device__ __forceinline__ void for_each_run(const DeviceLoop& loop, Visit visit) {
  const std::uint32_t bits = loop.lane_bits, rows = loop.rows, length = loop.sizes[0];
#pragma unroll 1
  for (std::uint32_t row = threadIdx.x >> bits; row < rows; row += chain_threads >> bits) {
    std::byte* starts[N];
    locate(loop, row, starts, loop.views);
#pragma unroll 1
    for (std::uint32_t position = Run * (threadIdx.x & ((1 << bits) - 1)); position < length; position += Run << bits)
      visit(starts, position);
  }
}

/// Calls `body` with a null pointer to the element's type.
template <class F>
__device__ __forceinline__ auto with_type(Element element, F body) {
  switch (element) {
    case Element::f32: return body(static_cast<float*>(nullptr));
    case Element::bf16: return body(static_cast<__nv_bfloat16*>(nullptr));
    case Element::f16: return body(static_cast<__half*>(nullptr));
    case Element::f64: return body(static_cast<double*>(nullptr));
    case Element::boolean: return body(static_cast<bool*>(nullptr));
    case Element::u8: return body(static_cast<std::uint8_t*>(nullptr));
    case Element::i8: return body(static_cast<std::int8_t*>(nullptr));
    case Element::i16: return body(static_cast<std::int16_t*>(nullptr));
    case Element::i32: return body(static_cast<std::int32_t*>(nullptr));
    default: return body(static_cast<std::int64_t*>(nullptr));
  }
}

__device__ __forceinline__ bool is_aligned(const void* address, unsigned size) {
  return reinterpret_cast<std::uintptr_t>(address) % size == 0;
}

/// The element is a boolean or an integer.
__device__ __forceinline__ std::int64_t load_integer(const std::byte* at, Element element) {
  if (element == Element::i64) return *reinterpret_cast<const std::int64_t*>(at);
  if (element == Element::i32) return *reinterpret_cast<const std::int32_t*>(at);
  if (element == Element::i16) return *reinterpret_cast<const std::int16_t*>(at);
  const std::uint8_t bits = *reinterpret_cast<const std::uint8_t*>(at);
  return element == Element::i8 ? static_cast<std::int8_t>(bits) : bits;
}

struct Octet {
  float values[octet];
};

/// Loads `count` elements of any dtype and stride. The rest of the octet repeats the last element.
__device__ __noinline__ inline Octet gather(const std::byte* at, std::int64_t step, Element element, int count) {
  return with_type(element, [&]<class T>(T*) {
    Octet x;
#pragma unroll
    for (int i = 0; i < octet; ++i, at += i < count ? step : 0)
      x.values[i] = static_cast<float>(*reinterpret_cast<const T*>(at));
    return x;
  });
}

__device__ __noinline__ inline void scatter(std::byte* at, std::int64_t step, Element element, int count, Octet x) {
  with_type(element, [&]<class T>(T*) {
    // As in ATen, an integer wraps.
    using Wide = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, std::int64_t, float>;
#pragma unroll
    for (int i = 0; i < octet; ++i, at += step) {
      if (i < count) *reinterpret_cast<T*>(at) = static_cast<T>(static_cast<Wide>(x.values[i]));
    }
  });
}

/// Up to eight adjacent elements of a view. A load has two halves, so that the loads of several views can overlap. The
/// elements move 8 bytes at a time, which more rows allow than the 16 of the short code.
class Place {
 public:
  Place() = default;
  __device__ Place(const DeviceView& view, std::byte* row, std::uint32_t position, int count)
      : at_(row + position * view.strides[0]), is_whole_(view.has_octets && count == octet && is_aligned(at_, 8)) {}

  /// Leaves the bits of the elements in `x`, if they are aligned and contiguous.
  __device__ __forceinline__ void start_load(const DeviceView& view, Octet& x) const {
    const auto load_half = [&](int first) {
#pragma unroll
      for (int i = first; i < first + 4; i += 2) {
        const float2 words = reinterpret_cast<const float2*>(at_)[i / 2];
        x.values[i] = words.x, x.values[i + 1] = words.y;
      }
    };
    if (is_whole_) load_half(0);
    if (is_whole_ && view.element == Element::f32) load_half(4);
  }

  /// `number` is the value of a view that has no home.
  __device__ __forceinline__ void finish_load(const DeviceView& view, int count, float number, Octet& x) const {
    const uint4 bits = pack<float>(x.values);
    if (is_whole_) {
      if (view.element == Element::bf16) unpack<__nv_bfloat16>(bits, x.values);
      if (view.element == Element::f16) unpack<__half>(bits, x.values);
    } else if (view.home == Home::none) {
      transform(x.values, [=](float) { return number; });
    } else {
      x = gather(at_, view.strides[0], view.element, count);
    }
  }

  __device__ __forceinline__ void store(const DeviceView& view, int count, const Octet& x) const {
    const auto put = [&](int chunk, uint4 bits) {
      auto* const to = reinterpret_cast<uint2*>(at_) + 2 * chunk;
      to[0] = {bits.x, bits.y}, to[1] = {bits.z, bits.w};
    };
    if (!is_whole_) {
      scatter(at_, view.strides[0], view.element, count, x);
    } else if (view.element == Element::bf16) {
      put(0, pack<__nv_bfloat16>(x.values));
    } else if (view.element == Element::f16) {
      put(0, pack<__half>(x.values));
    } else {
      put(0, pack<float>(x.values)), put(1, pack<float>(x.values + 4));
    }
  }

 private:
  std::byte* at_;
  bool is_whole_;
};

/// The number of elements in the octet that begins at `position`.
__device__ __forceinline__ int count_at(const DeviceLoop& loop, std::uint32_t position) {
  return static_cast<int>(min(loop.sizes[0] - position, std::uint32_t{octet}));
}

/// All kinds of loop share this one copy of the activations, which keeps the kernel within the instruction cache.
__device__ __noinline__ inline Octet activated(cpu::Activation activation, Octet x) {
  activate(activation, x.values);
  return x;
}

__device__ __forceinline__ void activate(cpu::Activation activation, Octet& x) {
  if (activation == cpu::Activation::relu) transform(x.values, [](float value) { return larger(value, 0); });
  if (activation > cpu::Activation::relu) x = activated(activation, x);
}

}  // namespace weft::inline v1::detail::gpu
