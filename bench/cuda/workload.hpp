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

  /// The dot product of the `count` numbers from `a` on with those from `b` on.
  double dot(Index a, Index b, Index count) const {
    double sum = 0;
    a %= period, b %= period;
    for (Index i = 0; i < count; ++i, a = a + 1 == period ? 0 : a + 1, b = b + 1 == period ? 0 : b + 1)
      sum += values_[a] * values_[b];
    return sum;
  }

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
    std::vector<Index> starts;
    for (Index i = 0; i < c.members; ++i) {
      const auto [m, k, n] = c.shape(i);
      starts.push_back(drawn_);
      const std::byte *x = allocate(m * k), *w = allocate(n * k), *bias = allocate(n);
      group_.push_back(
          {m, n, k, {x, k, 1}, {w, 1, k}, {bias, 0, 1}, {allocate(m * n), n, 1}, 1, 1, cuda::Activation::relu});
      flops_ += static_cast<double>(2 * m * n * k);
    }
    draw_samples(starts);
  }

  /// The GEMMs, each with a bias and a relu.
  const std::vector<cuda::Gemm>& group() const { return group_; }
  double flops() const { return flops_; }
  double bytes() const { return static_cast<double>(drawn_ * size_); }

  /// Compares a sample of each member's results with an f64 product. `has_epilogue` is false for cuBLAS, which applies
  /// no bias and relu here.
  bool is_computed_by(const std::function<void()>& run, bool has_epilogue, double precision) const {
    for (const Row& row : rows_) must(cudaMemsetAsync(row.data, 0xff, row.length * size_));
    must(cudaDeviceSynchronize());
    run();
    must(cudaDeviceSynchronize());
    for (const Row& row : rows_)
      must(cudaMemcpyAsync(pinned_.get() + row.offset * size_, row.data, row.length * size_, cudaMemcpyDeviceToHost));
    must(cudaDeviceSynchronize());
    const Tensor picked = must(Tensor::allocate(contiguous_tensor(numbers_.dtype(), {std::ssize(samples_)})));
    for (Index i = 0; i < std::ssize(samples_); ++i)
      std::copy_n(pinned_.get() + samples_[i].offset * size_, size_, picked.storage().data() + i * size_);
    return std::ranges::equal(must(picked.values()), samples_, [&](double got, const Sample& sample) {
      const double wanted = has_epilogue ? std::max(sample.sum + sample.bias, 0.0) : sample.sum;
      return std::abs(got - wanted) <= precision * (std::abs(wanted) + sample.scale);
    });
  }

 private:
  /// A row of results that is checked. Offsets count the elements of all such rows.
  struct Row {
    std::byte* data;
    Index length, offset;
  };
  struct Sample {
    Index offset;
    double sum, bias, scale;
  };

  /// Takes at least one row of each member, and some columns of each row. The group's last result is among them.
  void draw_samples(std::span<const Index> starts) {
    constexpr std::size_t least_rows = 32, columns = 32;
    std::mt19937_64 random(1);
    Index offset = 0;
    for (std::size_t r = 0; r < std::max(least_rows, group_.size()); ++r) {
      const std::size_t i = r % group_.size();
      const cuda::Gemm& g = group_[i];
      const Index row = r + 1 == group_.size() ? g.m - 1 : static_cast<Index>(random() % g.m);
      const Index x = starts[i], w = x + g.m * g.k, bias = w + g.n * g.k;
      rows_.push_back({static_cast<std::byte*>(g.c.data) + row * g.n * size_, g.n, offset});
      for (std::size_t sample = 0; sample < columns; ++sample) {
        const Index column = sample == 0 ? g.n - 1 : static_cast<Index>(random() % g.n);
        samples_.push_back({offset + column, numbers_.dot(x + row * g.k, w + column * g.k, g.k),
                            numbers_[bias + column], std::sqrt(g.k)});
      }
      offset += g.n;
    }
    void* pinned = nullptr;
    must(cudaMallocHost(&pinned, offset * size_));
    pinned_.reset(static_cast<std::byte*>(pinned), cudaFreeHost);
  }

  std::byte* allocate(Index count) {
    std::byte* const memory = storage_.emplace_back(must(cuda::allocate(count * size_))).get();
    numbers_.copy(std::exchange(drawn_, drawn_ + count), count, memory);
    return memory;
  }

  const Numbers& numbers_;
  Index size_, drawn_ = 0;
  std::vector<std::shared_ptr<std::byte>> storage_;
  std::vector<Row> rows_;
  std::vector<Sample> samples_;
  std::shared_ptr<std::byte> pinned_;
  std::vector<cuda::Gemm> group_;
  double flops_ = 0;
};

}  // namespace weft::bench
