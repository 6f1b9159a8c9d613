// Three ways to compute a group of GEMMs with cuBLAS, without bias and activation. cuBLAS is column-major, so each way
// computes yᵀ = w xᵀ.
#pragma once

#include <cublas_v2.h>

#include "workload.hpp"

namespace weft::bench {

/// A function that queues work on the benchmark's stream.
using Launch = std::function<void()>;

inline void must(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

class Cublas {
 public:
  Cublas(cudaStream_t stream, const cuda::GemmOptions& options)
      : type_(options.dtype == DType::f32    ? CUDA_R_32F
              : options.dtype == DType::bf16 ? CUDA_R_16BF
                                             : CUDA_R_16F),
        compute_(options.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F) {
    must(cublasCreate(&handle_));
    must(cublasSetStream(handle_, stream));
    must(cublasSetWorkspace(handle_, workspace_.get(), workspace_bytes));
  }
  Cublas(const Cublas&) = delete;
  ~Cublas() { cublasDestroy(handle_); }

  Launch loop(const std::vector<cuda::Gemm>& group) const {
    return [this, group] {
      for (const cuda::Gemm& g : group) {
        const auto [m, k, n] = sizes_of(g);
        must(cublasGemmEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, g.b.data, type_, k, g.a.data, type_, k,
                          &zero, g.c.data, type_, n, compute_, CUBLAS_GEMM_DEFAULT));
      }
    };
  }

  /// Null unless all members have one shape.
  Launch batched(const std::vector<cuda::Gemm>& group) const {
    const Batches b = batches_of(group);
    if (b.counts.size() > 1) return nullptr;
    return [this, b] {
      must(cublasGemmBatchedEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, b.n[0], b.m[0], b.k[0], &one, b.w, type_, b.k[0], b.x,
                               type_, b.k[0], &zero, b.y, type_, b.n[0], b.counts[0], compute_, CUBLAS_GEMM_DEFAULT));
    };
  }

  Launch grouped(const std::vector<cuda::Gemm>& group) const {
    const Batches b = batches_of(group);
    const std::size_t count = b.counts.size();
    return [this, b, count, transposed = std::vector(count, CUBLAS_OP_T), plain = std::vector(count, CUBLAS_OP_N),
            ones = std::vector(count, one), zeros = std::vector(count, zero)] {
      must(cublasGemmGroupedBatchedEx(handle_, transposed.data(), plain.data(), b.n.data(), b.m.data(), b.k.data(),
                                      ones.data(), b.w, type_, b.k.data(), b.x, type_, b.k.data(), zeros.data(), b.y,
                                      type_, b.n.data(), static_cast<int>(count), b.counts.data(), compute_));
    };
  }

 private:
  static constexpr float one = 1, zero = 0;
  static constexpr std::size_t workspace_bytes = 32 << 20;

  /// The arguments of a grouped call, in which members of the same shape are adjacent and form one batch.
  struct Batches {
    std::vector<int> m, k, n, counts;
    std::shared_ptr<std::byte> owner;
    void **x = nullptr, **w = nullptr, **y = nullptr;
  };

  static std::array<int, 3> sizes_of(const cuda::Gemm& g) {
    return {static_cast<int>(g.m), static_cast<int>(g.k), static_cast<int>(g.n)};
  }

  static Batches batches_of(std::vector<cuda::Gemm> group) {
    std::ranges::stable_sort(group, {}, sizes_of);
    Batches b;
    const std::size_t size = group.size();
    std::vector<const void*> addresses(3 * size);
    for (std::size_t i = 0; i < size; ++i) {
      const auto [m, k, n] = sizes_of(group[i]);
      if (i == 0 || sizes_of(group[i - 1]) != sizes_of(group[i])) {
        for (const auto& [list, value] : {std::pair{&b.m, m}, {&b.k, k}, {&b.n, n}, {&b.counts, 0}})
          list->push_back(value);
      }
      ++b.counts.back();
      addresses[i] = group[i].a.data;
      addresses[size + i] = group[i].b.data;
      addresses[2 * size + i] = group[i].c.data;
    }
    b.owner = must(cuda::allocate(3 * size * sizeof(void*)));
    must(detail::gpu::transfer(std::as_bytes(std::span(addresses)), b.owner.get(), nullptr));
    b.x = reinterpret_cast<void**>(b.owner.get());
    b.w = b.x + size;
    b.y = b.w + size;
    return b;
  }

  cudaDataType type_;
  cublasComputeType_t compute_;
  std::shared_ptr<std::byte> workspace_ = must(cuda::allocate(workspace_bytes));
  cublasHandle_t handle_ = nullptr;
};

}  // namespace weft::bench
