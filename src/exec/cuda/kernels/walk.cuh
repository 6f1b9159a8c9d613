// Reads and writes the views of a loop as f32, a quad at a time. A quad is four adjacent elements of a row.
#pragma once

#include "exec/cuda/kernels/common.cuh"
#include "exec/cuda/loop.hpp"

namespace weft::inline v1::detail::gpu {

/// Copies the block's loop into shared memory. All threads of the block take part, so that one load each is enough.
__device__ inline const Loop& fetch(const Loop& loop) {
  static_assert(sizeof(Loop) <= 4 * loop_threads);
  __shared__ alignas(Loop) std::byte copy[sizeof(Loop)];
  if (4 * threadIdx.x < sizeof(Loop))
    memcpy(copy + 4 * threadIdx.x, reinterpret_cast<const std::uint32_t*>(&loop) + threadIdx.x, 4);
  __syncthreads();
  return *reinterpret_cast<const Loop*>(copy);
}

/// Computes the offset of a row, in bytes, in each of the views.
template <int N>
__device__ __forceinline__ void locate(const Loop& loop, std::uint32_t row, const DeviceView* const (&walkers)[N],
                                       std::int64_t (&offsets)[N]) {
#pragma unroll
  for (std::int64_t& offset : offsets) offset = 0;
#pragma unroll 1
  for (std::uint32_t d = 0; d < loop.rank; ++d) {
    const std::uint32_t rest = d + 1 < loop.rank ? row / loop.sizes[d] : 0, position = row - rest * loop.sizes[d];
#pragma unroll
    for (int i = 0; i < N; ++i) offsets[i] += position * walkers[i]->strides[d];
    row = rest;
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

/// Loads `count` elements, at most four, of any dtype and stride. The rest of the quad repeats the last element.
__device__ __noinline__ inline float4 gather(const std::byte* at, std::int64_t step, Element element, int count) {
  return with_type(element, [&]<class T>(T*) {
    const auto get = [&](int i) {
      return static_cast<float>(*in_global(reinterpret_cast<const T*>(at + min(i, count - 1) * step)));
    };
    return float4{get(0), get(1), get(2), get(3)};
  });
}

__device__ __noinline__ inline void scatter(std::byte* at, std::int64_t step, Element element, int count, float4 quad) {
  const float values[] = {quad.x, quad.y, quad.z, quad.w};
  with_type(element, [&]<class T>(T*) {
    // As in ATen, an integer wraps.
    using Wide = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, std::int64_t, float>;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) *in_global(reinterpret_cast<T*>(at + i * step)) = static_cast<T>(static_cast<Wide>(values[i]));
    }
  });
}

/// Up to four adjacent elements of a row: `count` elements, from `position` on. `load` and `store` take the row's
/// offset in bytes.
struct Quad {
  std::uint32_t position;
  int count;

  __device__ __forceinline__ void load(const DeviceView& walker, std::int64_t offset, float (&values)[4]) const {
    float4 quad{walker.number, walker.number, walker.number, walker.number};
    if (walker.data) {
      const std::byte* const at = in_global(walker.data + offset + position * walker.step);
      if (!walker.has_quads || count < 4) {
        quad = gather(at, walker.step, walker.element, count);
      } else if (walker.element == Element::f32) {
        quad = *reinterpret_cast<const float4*>(at);
      } else {
        const uint2 bits = *reinterpret_cast<const uint2*>(at);
        const auto widen = [&](std::uint32_t pair) {
          return walker.element == Element::f16 ? unpack<__half>(pair) : unpack<__nv_bfloat16>(pair);
        };
        quad = {widen(bits.x).x, widen(bits.x).y, widen(bits.y).x, widen(bits.y).y};
      }
    }
    values[0] = quad.x, values[1] = quad.y, values[2] = quad.z, values[3] = quad.w;
  }

  __device__ __forceinline__ void store(const DeviceView& walker, std::int64_t offset, const float (&v)[4]) const {
    std::byte* const at = in_global(walker.data + offset + position * walker.step);
    if (!walker.has_quads || count < 4) {
      scatter(at, walker.step, walker.element, count, {v[0], v[1], v[2], v[3]});
    } else if (walker.element == Element::f32) {
      *reinterpret_cast<float4*>(at) = {v[0], v[1], v[2], v[3]};
    } else if (walker.element == Element::f16) {
      *reinterpret_cast<uint2*>(at) = {pack<__half>(v[0], v[1]), pack<__half>(v[2], v[3])};
    } else {
      *reinterpret_cast<uint2*>(at) = {pack<__nv_bfloat16>(v[0], v[1]), pack<__nv_bfloat16>(v[2], v[3])};
    }
  }
};

__device__ inline Quad quad_at(const Loop& loop, std::uint32_t position) {
  return {position, static_cast<int>(min(loop.length - position, 4U))};
}

__device__ __forceinline__ void round_to(Element element, float (&values)[4]) {
  if (element == Element::f16) transform(values, [](float x) { return __half2float(__float2half(x)); });
  if (element == Element::bf16) transform(values, [](float x) { return __bfloat162float(__float2bfloat16(x)); });
}

}  // namespace weft::inline v1::detail::gpu
