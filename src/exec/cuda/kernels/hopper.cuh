// Hopper's own instructions: barriers that count bytes, the copy engine (TMA), and warpgroup products (`wgmma`).
#pragma once

#include "exec/cuda/kernels/half_epilogue.cuh"

namespace weft::inline v1::detail::gpu {

/// Returns true in one lane of the warp, which is always the same one. The compiler can then use the warp's own
/// registers for what that lane does.
__device__ inline bool elect_one_lane() {
  int is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected != 0;
}

/// Returns the address of the same place in the shared memory of block `rank` of the cluster.
__device__ inline std::uint32_t address_in(int rank, std::uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  /// Arrives at the barrier in the same place of block `rank` of the cluster.
  __device__ void arrive_in(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(rank, address())) : "memory");
  }
  /// Arrives, and makes the current phase also wait for `bytes` bytes from the copy engine.
  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// Arrives once all copies that this thread has begun with `start_copy` have ended.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }
  /// Waits for the end of the latest phase with this parity. A new barrier behaves as if an odd phase had just ended.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }" ::
            "r"(address()),
        "r"(parity)
        : "memory");
  }
  __device__ std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// A `CUtensorMap` of matrices that differ only in their addresses. The third coordinate, `place`, picks the matrix.
struct alignas(128) TensorMap {
  std::byte opaque[128];

  /// Makes the copy engine reread this map. The engine caches maps, and would not notice that a kernel has written one.
  __device__ void acquire() const {
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(this) : "memory");
  }
  __device__ void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }

  /// Starts to copy a box, with zeros beyond the matrix's edges. The copied bytes are counted by `barrier`. With
  /// `for_pair`, the box also arrives, and is counted, in the cluster's other block. With `is_streamed`, the L2 cache
  /// drops the box before other data.
  __device__ void load(std::uint32_t box, int inner, int outer, int place, const Barrier& barrier, bool for_pair,
                       bool is_streamed) const {
    std::uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define WEFT_LOAD(options, operands)                                                                         \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" options         \
               " [%0], [%1, {%2, %3, %4}], [%5]" operands ";" ::"r"(box),                                    \
               "l"(this), "r"(inner), "r"(outer), "r"(place), "r"(barrier.address()), "h"(std::uint16_t{3}), \
               "l"(policy)                                                                                   \
               : "memory")
    // A hint of `evict_normal` is not the same as no hint, and slows operands that are read again.
    if (for_pair && is_streamed) WEFT_LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
    if (for_pair && !is_streamed) WEFT_LOAD(".multicast::cluster", ", %6");
    if (!for_pair && is_streamed) WEFT_LOAD(".L2::cache_hint", ", %7");
    if (!for_pair && !is_streamed) WEFT_LOAD("", "");
#undef WEFT_LOAD
  }

  /// Starts to copy a box to the matrix, leaving out what lies beyond the edges.
  __device__ void store(std::uint32_t box, int inner, int outer, int place) const {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(box),
                 "l"(this), "r"(inner), "r"(outer), "r"(place)
                 : "memory");
  }
};

struct TensorMaps {
  TensorMap a, w, c;
};

/// Waits until the copy engine has read all but the last `Pending` groups of stores that this thread has committed.
template <int Pending>
__device__ inline void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Returns the descriptor through which a warpgroup product reads swizzled boxes. The descriptor holds the address, the
/// distance from one box to the next, and the distance from eight rows to the next eight.
__device__ inline std::uint64_t box_descriptor(std::uint32_t address) {
  constexpr std::uint64_t swizzle_of_128_bytes = 1;
  return address % (1 << 18) / 16 | std::uint64_t{box_bytes / 16} << 16 | std::uint64_t{8 * box_row_bytes / 16} << 32 |
         swizzle_of_128_bytes << 62;
}

// PTX has no syntax for a range of registers, so these macros list the registers.
// clang-format off
#define WEFT_SUMS_1 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WEFT_SUMS_2 WEFT_SUMS_1 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WEFT_SUMS_3 WEFT_SUMS_2 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WEFT_SUMS_4 WEFT_SUMS_3 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WEFT_FOUR(i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define WEFT_SIXTEEN(i) WEFT_FOUR(i), WEFT_FOUR(i + 4), WEFT_FOUR(i + 8), WEFT_FOUR(i + 12)
#define WEFT_PATCH(p) WEFT_SIXTEEN(32 * p), WEFT_SIXTEEN(32 * p + 16)
#define WEFT_WGMMA(shape, sums, operands, transposes, ...)                                                 \
  asm volatile("wgmma.mma_async.sync.aligned." shape " {" sums "}, " operands ", 1, 1, 1" transposes ";"   \
               : __VA_ARGS__ : "l"(a), "l"(w), "n"(int{IsTransposed}))
#define WEFT_TRANSPOSES(operand) ", 0, " operand
#define WEFT_CANNOT_TRANSPOSE(operand)
#define WEFT_ANY_WIDTH(type, transposes)                                                                   \
  if constexpr (Patches == 1) {                                                                            \
    WEFT_WGMMA("m64n64" type, WEFT_SUMS_1, "%32, %33", transposes("%34"), WEFT_PATCH(0));                  \
  } else if constexpr (Patches == 2) {                                                                     \
    WEFT_WGMMA("m64n128" type, WEFT_SUMS_2, "%64, %65", transposes("%66"), WEFT_PATCH(0), WEFT_PATCH(1));  \
  } else if constexpr (Patches == 3) {                                                                     \
    WEFT_WGMMA("m64n192" type, WEFT_SUMS_3, "%96, %97", transposes("%98"), WEFT_PATCH(0), WEFT_PATCH(1),   \
               WEFT_PATCH(2));                                                                             \
  } else {                                                                                                 \
    WEFT_WGMMA("m64n256" type, WEFT_SUMS_4, "%128, %129", transposes("%130"), WEFT_PATCH(0),               \
               WEFT_PATCH(1), WEFT_PATCH(2), WEFT_PATCH(3));                                               \
  }
// clang-format on

/// Starts to add the products for 32 bytes of k to the first `Patches` patches of each of a warpgroup's four warps.
template <class T, int Patches, bool IsTransposed, int Count>
__device__ __forceinline__ void start_product(float (&s)[Count], std::uint64_t a, std::uint64_t w) {
  if constexpr (std::is_same_v<T, float>) {
    WEFT_ANY_WIDTH("k8.f32.tf32.tf32", WEFT_CANNOT_TRANSPOSE)
  } else if constexpr (std::is_same_v<T, __half>) {
    WEFT_ANY_WIDTH("k16.f32.f16.f16", WEFT_TRANSPOSES)
  } else {
    WEFT_ANY_WIDTH("k16.f32.bf16.bf16", WEFT_TRANSPOSES)
  }
}

/// Keeps the compiler from moving uses of the sums past this point. The compiler does not know that asynchronous
/// products are still writing the sums.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

}  // namespace weft::inline v1::detail::gpu
