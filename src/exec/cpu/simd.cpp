// The SIMD code, compiled once for each instruction set, and the choice of an instruction set at run time.
#include "exec/cpu/simd.hpp"

#include <unistd.h>

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "exec/cpu/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "exec/cpu/gemm_small.hpp"

namespace weft::inline v1::detail::HWY_NAMESPACE {

RowKernels own_row_kernels();  // In row_simd.cpp.

SimdKernels own_kernels() {
  return {
      hwy::TargetName(HWY_TARGET), multiply, {multiply_small<float>, multiply_small<void>}, pack, own_row_kernels()};
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE

#if HWY_ONCE
namespace weft::inline v1::detail {

// Highway's own dispatch is not used, because it is controlled by a global variable, and changing that variable would
// affect other threads and other libraries.
std::span<const SimdKernels> all_simd_kernels() {
  static const std::vector<SimdKernels> kernels = [] {
    std::vector<SimdKernels> found;
    const std::int64_t supported = hwy::SupportedTargets();
    const auto offer = [&](std::int64_t target, SimdKernels (*own)()) {
      if (own && (supported & target) && target < HWY_STATIC_TARGET) found.push_back(own());
    };
    offer(HWY_AVX3, HWY_CHOOSE_AVX3(own_kernels));
    offer(HWY_AVX2, HWY_CHOOSE_AVX2(own_kernels));
    offer(HWY_SSE4, HWY_CHOOSE_SSE4(own_kernels));
    offer(HWY_NEON, HWY_CHOOSE_NEON(own_kernels));
    found.push_back(HWY_STATIC_DISPATCH(own_kernels)());
    return found;
  }();
  return kernels;
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = [] {
    CacheSizes found{};
#ifdef _SC_LEVEL2_CACHE_SIZE
    found = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#endif
    // Some systems do not tell, and few cores have more than 128 KiB in L1.
    return CacheSizes{std::clamp<Index>(found.first, 32 << 10, 128 << 10), found.second > 0 ? found.second : 512 << 10};
  }();
  return sizes;
}

const SimdKernels& simd_kernels(std::string_view instruction_set) {
  static const std::span<const SimdKernels> all = all_simd_kernels();
  if (instruction_set.empty()) return all.front();
  const auto found = std::ranges::find(all, instruction_set, &SimdKernels::instruction_set);
  return found == all.end() ? all.front() : *found;
}

}  // namespace weft::inline v1::detail
#endif
