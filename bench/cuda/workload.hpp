// A group of GEMMs on the GPU, each matrix in its own allocation, with the data that the host needs to check the
// results.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "../gemm_cases.hpp"
#include "exec/cuda/runtime.hpp"
#include "weft/exec/cuda/gemm.hpp"
#include "weft/exec/tensor.hpp"

namespace weft::bench {

template <class T>
T must(Result<T>&& result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}
inline void must(cudaError_t status) { must(detail::gpu::check(status, "run the benchmark")); }

/// One sequence of random numbers, of which all matrices are slices. Generating a gigabyte of numbers would be slow.
class Numbers {
 public:
  explicit Numbers(DType dtype) : dtype_(dtype) {
    const Tensor drawn = must(Tensor::random(contiguous_tensor(dtype, {period}), 1));
    values_ = must(drawn.values());
    on_gpu_ = must(cuda::allocate(drawn.storage().size()));
    must(detail::gpu::transfer(drawn.storage(), on_gpu_.get(), nullptr));
  }

  DType dtype() const { return dtype_; }
  double operator[](Index position) const { return values_[position % period]; }

  void copy(Index start, Index count, std::byte* to) const {
    const Index size = item_size(dtype_);
    for (Index done = 0, part = 0; done < count; done += part) {
      const Index from = (start + done) % period;
      part = std::min(count - done, period - from);
      must(cudaMemcpy(to + done * size, on_gpu_.get() + from * size, part * size, cudaMemcpyDeviceToDevice));
    }
  }

 private:
  static constexpr Index period = 3'000'017;

  DType dtype_;
  std::vector<double> values_;
  std::shared_ptr<std::byte> on_gpu_;
};

class GpuWorkload {
 public:
  GpuWorkload(const Case& c, const Numbers& numbers) : numbers_(numbers), size_(item_size(numbers.dtype())) {
    for (Index i = 0; i < c.members; ++i) {
      const auto [m, k, n] = c.shape(i);
      starts_.push_back(drawn_);
      const std::byte *x = allocate(m * k), *w = allocate(n * k), *bias = allocate(n);
      group_.push_back(
          {m, n, k, {x, k, 1}, {w, 1, k}, {bias, 0, 1}, {allocate(m * n), n, 1}, 1, 1, cuda::Activation::relu});
      flops_ += static_cast<double>(2 * m * n * k);
    }
  }

  /// The GEMMs, each with a bias and a relu.
  const std::vector<cuda::Gemm>& group() const { return group_; }
  double flops() const { return flops_; }
  double bytes() const { return static_cast<double>(drawn_ * size_); }

  /// Compares a sample of each member's results with an f64 product. `has_epilogue` is false for cuBLAS, which applies
  /// no bias and relu here.
  bool is_computed_by(const std::function<void()>& run, bool has_epilogue, double precision) const {
    for (const cuda::Gemm& g : group_) must(cudaMemset(g.c.data, 0xff, g.m * g.n * size_));
    must(cudaDeviceSynchronize());
    run();
    must(cudaDeviceSynchronize());
    std::mt19937_64 random(1);
    for (std::size_t i = 0; i < group_.size(); ++i) {
      const cuda::Gemm& g = group_[i];
      const Tensor all = must(Tensor::allocate(contiguous_tensor(numbers_.dtype(), {g.m * g.n})));
      must(cudaMemcpy(all.storage().data(), g.c.data, all.storage().size(), cudaMemcpyDeviceToHost));
      const Index x = starts_[i], w = x + g.m * g.k, bias = w + g.n * g.k;
      for (int sample = 0; sample < 32; ++sample) {
        const Index e = sample == 0 ? g.m * g.n - 1 : static_cast<Index>(random() % (g.m * g.n));
        double sum = 0;
        for (Index p = 0; p < g.k; ++p) sum += numbers_[x + e / g.n * g.k + p] * numbers_[w + e % g.n * g.k + p];
        if (has_epilogue) sum = std::max(sum + numbers_[bias + e % g.n], 0.0);
        const double got =
            must(must(Tensor::borrow({numbers_.dtype(), {}}, all.storage().subspan(e * size_))).values())[0];
        if (!(std::abs(got - sum) <= precision * (std::abs(sum) + std::sqrt(g.k)))) return false;
      }
    }
    return true;
  }

 private:
  std::byte* allocate(Index count) {
    std::byte* const memory = storage_.emplace_back(must(cuda::allocate(count * size_))).get();
    numbers_.copy(std::exchange(drawn_, drawn_ + count), count, memory);
    return memory;
  }

  const Numbers& numbers_;
  Index size_, drawn_ = 0;
  std::vector<std::shared_ptr<std::byte>> storage_;
  std::vector<Index> starts_;
  std::vector<cuda::Gemm> group_;
  double flops_ = 0;
};

}  // namespace weft::bench
