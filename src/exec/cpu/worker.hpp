// What one thread needs to run tasks.
#pragma once

#include <vector>

#include "exec/cpu/simd.hpp"

namespace weft::inline v1::detail {

/// Workers are written by their threads, so each has cache lines of its own.
struct alignas(64) Worker {
  /// Queues a copy of a product, which the caller then completes. A group of products is faster than its members one by
  /// one, since each prefetches for the next.
  cpu::AnyGemm& queue(DType dtype, const cpu::AnyGemm& product) {
    if (dtype != queued_dtype || queued.size() == max_queued) flush();
    queued_dtype = dtype;
    return queued.emplace_back(product);
  }

  /// Computes the queued products.
  void flush() {
    // The call fails only for a dtype that has no tuned kernels, and no task has one.
    if (!queued.empty()) static_cast<void>(cpu::grouped_gemm_as(queued_dtype, queued, options));
    queued.clear();
  }

  static constexpr std::size_t max_queued = 256;

  const RowKernels& kernels;
  cpu::GemmOptions options;
  /// Memory for the running task, aligned to a cache line.
  std::byte* scratch = nullptr;
  std::vector<cpu::AnyGemm> queued{};
  DType queued_dtype = DType::f32;
  /// How the worker's last share of a stage ended.
  Status status{};
};

}  // namespace weft::inline v1::detail
