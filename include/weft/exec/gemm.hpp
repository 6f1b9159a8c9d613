// The tuned f32 matrix products, on plain pointers and strides.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/thread_pool.hpp"

namespace weft::inline v1::cpu {

/// Element (i, j) is `data[i * row_stride + j * column_stride]`. A stride of 0 broadcasts an operand.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

/// c[m, n] = alpha * a[m, k] b[k, n] + beta * bias[m, n].
/// `c` is only written, and overlaps nothing. A null bias, or one with `beta == 0`, is not read.
struct Gemm {
  std::int64_t m = 0, n = 0, k = 0;
  Matrix<const float> a{}, b{}, bias{};
  Matrix<float> c{};
  float alpha = 1, beta = 1;
};

/// The instruction sets that this binary holds and this processor runs, best first.
std::vector<std::string_view> instruction_sets();

struct GemmOptions {
  /// Null keeps the work on the calling thread.
  Parallel* parallel = nullptr;
  /// One of `instruction_sets()`. Anything else selects the best.
  std::string_view instruction_set{};
};

/// Computes every product of the group. Members may differ in shape and strides; threads share them out by work.
void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options = {});

}  // namespace weft::inline v1::cpu
