// What all kernels share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "exec/cuda/kernels/kernels.hpp"

namespace weft::inline v1::detail::gpu {

inline constexpr unsigned whole_warp = 0xffffffff;

template <class... Parameters>
DeviceKernel describe(void (*function)(Parameters...), int threads, int shared_bytes = 0) {
  return {reinterpret_cast<const void*>(function), threads, shared_bytes};
}

/// From Hopper on, a kernel can start while the previous kernel is still running. Until this function returns, a kernel
/// may read only its tables and what no kernel writes.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Takes the place of `await_earlier_kernels` if the previous kernel has called that function, and touches nothing that
/// this kernel does. The fence drops what the multiprocessor has cached from before that call.
__device__ inline void start_beside_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  __threadfence();
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// `larger` and `smaller` return NaN if either argument is NaN, as ATen does.
__device__ inline float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <int N, class F>
__device__ __forceinline__ void transform(float (&values)[N], F change) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = change(values[i]);
}

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
/// x Φ(x), in under half the instructions of `erff`. The polynomial is a minimax fit to log₂ Φ(-|x|), which leaves an
/// error of 1.4e-7 in Φ, and falls without bound beyond the range that it was fitted on.
__device__ __forceinline__ float gelu(float x) {
  constexpr float coefficients[] = {8.12360486e-06F,  -2.71984409e-05F, -5.37080108e-04F, 7.58894766e-03F,
                                    -5.28454483e-02F, -0.459104359F,    -1.15111506F,     -1};
  float tail = -4.35862518e-07F;
#pragma unroll
  for (const float coefficient : coefficients) tail = fmaf(tail, fabsf(x), coefficient);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return x * (x > 0 ? 1 - tail : tail);
}
/// (1 + tanh(u)) / 2 = sigmoid(2 u). This function returns the 2 u of gelu's tanh form.
__device__ __forceinline__ float gelu_gate(float x) { return x * (1.59576912F + 0.0713548163F * x * x); }
__device__ __forceinline__ float gelu_tanh(float x) { return x * sigmoid(gelu_gate(x)); }

template <int N>
__device__ __forceinline__ void activate(cpu::Activation activation, float (&values)[N]) {
  using Kind = cpu::Activation;
  if (activation == Kind::none) return;
  if (activation == Kind::relu) return transform(values, [](float x) { return larger(x, 0); });
  if (activation == Kind::tanh) return transform(values, [](float x) { return tanhf(x); });
  if (activation == Kind::gelu) return transform(values, gelu);
  // Sigmoid, silu and the tanh form of gelu share one logistic function.
  const bool is_gelu = activation == Kind::gelu_tanh, is_gated = activation != Kind::sigmoid;
  transform(values, [=](float x) { return __fdividef(is_gated ? x : 1, 1 + expf(is_gelu ? -gelu_gate(x) : -x)); });
}

/// Rounds two floats to halves, and packs them into one register.
template <class T>
__device__ inline std::uint32_t pack(float low, float high) {
  std::uint32_t bits;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <class T>
__device__ inline float2 unpack(std::uint32_t bits) {
  if constexpr (std::is_same_v<T, __half>) {
    return {__half2float(__ushort_as_half(bits & 0xffff)), __half2float(__ushort_as_half(bits >> 16))};
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
  }
}

/// Converts the elements in 16 bytes to floats.
template <class T>
__device__ inline void unpack(uint4 bits, float (&values)[16 / sizeof(T)]) {
  const std::uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      values[i] = __uint_as_float(words[i]);
    } else {
      const float2 pair = unpack<T>(words[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }
}

template <class T>
__device__ inline uint4 pack(const float* v) {
  if constexpr (std::is_same_v<T, float>) {
    return {__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[2]), __float_as_uint(v[3])};
  } else {
    return {pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])};
  }
}

/// Returns the 16 bytes that begin `shift` bytes into `low`, and go on in `high`.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, unsigned shift) {
  std::uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
  const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * shift); };
  return {word(0), word(1), word(2), word(3)};
}

/// Tells the compiler that an address is in global memory. The compiler cannot see that for an address from a table,
/// and would use slower instructions.
template <class T>
__device__ __forceinline__ T* in_global(T* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

template <class T, class Void>
__device__ __forceinline__ auto* element_at(const cpu::Matrix<Void>& matrix, std::int64_t row, std::int64_t column) {
  using Pointer = std::conditional_t<std::is_const_v<Void>, const T*, T*>;
  return in_global(static_cast<Pointer>(matrix.data) + row * matrix.row_stride + column * matrix.column_stride);
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to bring the block's next tile into the cache, if there is such a tile.
__device__ inline void prefetch_tile(const Tile* tiles, int index) {
  if (index >= 0 && threadIdx.x < sizeof(Tile) / 16)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(reinterpret_cast<const uint4*>(tiles + index) + threadIdx.x));
}

/// Returns 16 bytes, or zeros if they are not wanted. The bytes that the warp needs next come into the L2 cache with
/// them.
__device__ inline uint4 load_if(bool wanted, const void* from) {
  uint4 bits{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.L2::256B.v4.b32 {%0, %1, %2, %3}, [%5]; }"
               : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
               : "r"(int{wanted}), "l"(from));
  return bits;
}
__device__ inline float load_float_if(bool wanted, const float* from) {
  float value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.L2::256B.f32 %0, [%2]; }"
               : "+f"(value)
               : "r"(int{wanted}), "l"(from));
  return value;
}

/// A predicated store. For a plain `if` the compiler would emit a branch, and move all the address arithmetic into it.
__device__ inline void store_if(bool wanted, void* to, uint4 bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{wanted}),
               "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}
__device__ inline void store_if(bool wanted, void* to, std::uint32_t bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{wanted}), "l"(to),
               "r"(bits));
}
__device__ inline void store_if(bool wanted, void* to, std::uint16_t bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{wanted}), "l"(to),
               "h"(bits));
}

/// Starts to copy 4, 8 or 16 bytes to shared memory. If `is_wanted` is false, zeros are written instead. The
/// bytes that follow come into the L2 cache.
template <int Bytes = 16>
__device__ inline void start_copy(std::uint32_t to, const void* from, bool is_wanted) {
#define WEFT_COPY(cache)                                                 \
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %3, 0; cp.async." cache   \
               ".shared.global.L2::256B [%0], [%1], %2, p; }" ::"r"(to), \
               "l"(from), "n"(Bytes), "r"(int{is_wanted}))
  // Only whole chunks can bypass the L1 cache.
  if constexpr (Bytes == 16) {
    WEFT_COPY("cg");
  } else {
    WEFT_COPY("ca");
  }
#undef WEFT_COPY
}

}  // namespace weft::inline v1::detail::gpu
