// The tensor cores' instruction for one warp, which every GPU from Ampere on has.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

__device__ inline std::uint32_t rounded_to_tf32(float x) {
  std::uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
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
