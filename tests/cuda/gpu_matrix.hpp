#pragma once

#include <cmath>
#include <random>

#include "cuda/gpu.hpp"
#include "weft/exec/cuda/gemm.hpp"

namespace weft::test {

inline constexpr cuda::GemmOptions all_arithmetics[] = {{DType::bf16}, {DType::f16}, {DType::f32}, {DType::f32, true}};

enum class Lying { by_rows, by_columns, scattered, one_row };

/// A matrix in its own allocation, which ends at the matrix's last element. The rest of the allocation is NaN.
class GpuMatrix {
 public:
  GpuMatrix(DType dtype, std::int64_t rows, std::int64_t columns, Lying lying, bool is_aligned)
      : dtype_(dtype), rows_(rows), columns_(columns), offset_(is_aligned ? 8 : 3) {
    const auto padded = [&](std::int64_t size) { return is_aligned ? (size + 15) / 8 * 8 : size + 1; };
    row_stride_ = lying == Lying::by_columns ? 1
                  : lying == Lying::one_row  ? 0
                                             : padded(columns) * (lying == Lying::scattered ? 2 : 1);
    column_stride_ = lying == Lying::by_columns ? padded(rows) : lying == Lying::scattered ? 2 : 1;
    values_.assign(rows * columns == 0 ? offset_ + 1 : place(rows - 1, columns - 1) + 1, std::nan(""));
    memory_ = must(cuda::allocate(values_.size() * item_size(dtype)));
  }

  /// Without `random`, every element is NaN.
  void upload(std::mt19937* random = nullptr) {
    std::ranges::fill(values_, std::nan(""));
    for (std::int64_t e = 0; random && e < rows_ * columns_; ++e)
      values_[place(e / columns_, e % columns_)] = std::uniform_real_distribution<double>(-1, 1)(*random);
    const Tensor rounded = must(Tensor::from_values(meta(), values_));
    values_ = must(rounded.values());
    must(detail::gpu::transfer(rounded.storage(), memory_.get(), nullptr));
  }

  /// Returns how many elements of the allocation are not NaN.
  std::int64_t download() {
    const Tensor copy = must(Tensor::allocate(meta()));
    must(detail::gpu::transfer({memory_.get(), copy.storage().size()}, copy.storage().data(), nullptr));
    values_ = must(copy.values());
    return std::ranges::count_if(values_, [](double value) { return !std::isnan(value); });
  }

  double operator()(std::int64_t row, std::int64_t column) const { return values_[place(row, column)]; }

  template <class T = const void>
  cuda::Matrix<T> matrix() const {
    return {memory_.get() + offset_ * item_size(dtype_), row_stride_, column_stride_};
  }

 private:
  std::int64_t place(std::int64_t row, std::int64_t column) const {
    return offset_ + row * row_stride_ + column * column_stride_;
  }
  TensorMeta meta() const { return contiguous_tensor(dtype_, {std::ssize(values_)}); }

  DType dtype_;
  std::int64_t rows_, columns_, offset_, row_stride_, column_stride_;
  std::vector<double> values_;
  std::shared_ptr<std::byte> memory_;
};

/// The relative error of rounding to the dtype, with a margin.
inline double rounding_of(DType dtype) {
  return dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 0x1p-21;
}

/// The largest error of a product's result, given the exact sum and the exact result of its activation.
inline double allowed_error(const cuda::GemmOptions& options, std::int64_t k, double sum, double result) {
  return (options.allow_tf32 ? 1e-3 : 2e-6) * std::sqrt(k + 1) +
         rounding_of(options.dtype) * (std::abs(sum) + std::abs(result));
}

}  // namespace weft::test
