// The tuned f32 matrix products, on plain pointers and strides. A `bmm` or `baddbmm` is a group with one member for
// each matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/thread_pool.hpp"
#include "weft/ops/activations.hpp"

namespace weft::inline v1::cpu {

/// Element (i, j) is `data[i * row_stride + j * column_stride]`. A stride of 0 broadcasts an operand.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

using fused::Activation;

/// c[m, n] = activation(alpha * a[m, k] b[k, n] + beta * bias[m, n]).
/// `c` is only written, and overlaps nothing. A null bias, or one with `beta == 0`, is not read.
struct Gemm {
  std::int64_t m = 0, n = 0, k = 0;
  Matrix<const float> a{}, b{}, bias{};
  Matrix<float> c{};
  float alpha = 1, beta = 1;
  Activation activation = Activation::none;
  /// If not null, what `pack` made of b, which is then not read itself.
  const float* packed_b = nullptr;
};

/// The number of floats that `pack` writes.
std::int64_t packed_size(std::int64_t k, std::int64_t n);

/// Copies b[k, n] into the order in which the kernels read it, with any instruction set. That order may change between
/// releases, so it must not be stored. `packed` is best aligned to 64 bytes. Four or fewer long columns are faster as
/// they lie.
void pack(Matrix<const float> b, std::int64_t k, std::int64_t n, float* packed);

/// The instruction sets that this binary holds and this processor runs, best first.
std::vector<std::string_view> instruction_sets();

struct GemmOptions {
  /// Null keeps the work on the calling thread.
  Parallel* parallel = nullptr;
  /// One of `instruction_sets()`. Anything else selects the best.
  std::string_view instruction_set{};
  /// With at least `workspace_size(1)` bytes, the call allocates nothing, and uses as many threads as there is room
  /// for. Otherwise each thread allocates its own share once, and keeps it.
  std::span<std::byte> workspace{};
};

std::size_t workspace_size(int threads);

/// Computes every product of the group. Members may differ in shape and strides; threads share them out by work, which
/// changes no bit of the results.
void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options = {});

}  // namespace weft::inline v1::cpu
