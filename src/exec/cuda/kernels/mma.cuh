// The tensor cores' instruction for one warp, which every GPU from Ampere on has.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

/// Returns four bytes of operands as the tensor cores take them, which for a float means rounded to TF32.
template <class T>
__device__ __forceinline__ std::uint32_t rounded_operands(std::uint32_t bits) {
  if constexpr (std::is_same_v<T, float>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

template <class T>
__device__ __forceinline__ uint4 rounded_operands(uint4 bits) {
  return {rounded_operands<T>(bits.x), rounded_operands<T>(bits.y), rounded_operands<T>(bits.z),
          rounded_operands<T>(bits.w)};
}

/// Loads four matrices of eight rows of 16 bytes from shared memory. Each lane gives the address of one row.
template <bool IsTransposed = false>
__device__ __forceinline__ uint4 load_fragments(std::uint32_t address) {
  uint4 f;
#define WEFT_LOAD(order)                                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)                                \
               : "r"(address))
  if constexpr (IsTransposed) {
    WEFT_LOAD(".trans");
  } else {
    WEFT_LOAD("");
  }
#undef WEFT_LOAD
  return f;
}

/// The tensor cores do not care which row of w stands where, so 32 columns can be ordered to let each lane store 16
/// adjacent bytes. Returns the column of sum i, out of the eight that lane 4g + t then has in each of its rows.
template <class T>
__device__ constexpr int adjacent_column(int t, int i) {
  constexpr int chunk = 16 / sizeof(T);
  return (i / chunk * 4 + t) * chunk + i % chunk;
}

/// Adds the products for 32 bytes of k to 16 × 8 sums. Floats must have been rounded to TF32.
template <class T>
__device__ __forceinline__ void multiply_fragments(float* sums, uint4 a, std::uint32_t b0, std::uint32_t b1) {
#define WEFT_MMA(depth, type)                                                \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type           \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    WEFT_MMA("k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    WEFT_MMA("k16", "f16");
  } else {
    WEFT_MMA("k16", "bf16");
  }
#undef WEFT_MMA
}

}  // namespace weft::inline v1::detail::gpu
