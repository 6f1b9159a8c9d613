// Computes groups of f32 matrix products with the tuned CPU kernels, given plain pointers and strides. A `bmm` or
// `baddbmm` is a group with one member for each matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/thread_pool.hpp"
#include "weft/ops/activations.hpp"

namespace weft::inline v1::cpu {

/// A view of a matrix, whose element (i, j) is `data[i * row_stride + j * column_stride]`. A stride of 0 broadcasts an
/// operand.
template <class T>
struct Matrix {
  T* data = nullptr;               ///< The address of element (0, 0).
  std::int64_t row_stride = 0;     ///< The distance from one row to the next, in elements.
  std::int64_t column_stride = 1;  ///< The distance from one column to the next, in elements.
};

using fused::Activation;

/// One matrix product.
///
///     c[m, n] = activation(alpha * a[m, k] b[k, n] + beta * bias[m, n])
struct Gemm {
  std::int64_t m = 0;                        ///< The number of rows of `a` and `c`.
  std::int64_t n = 0;                        ///< The number of columns of `b` and `c`.
  std::int64_t k = 0;                        ///< The number of columns of `a`, and of rows of `b`.
  Matrix<const float> a{};                   ///< The left operand.
  Matrix<const float> b{};                   ///< The right operand.
  Matrix<const float> bias{};                ///< The bias, which is not read if it is null or `beta` is 0.
  Matrix<float> c{};                         ///< The result, which is never read and must overlap nothing.
  float alpha = 1;                           ///< The factor of the product.
  float beta = 1;                            ///< The factor of the bias.
  Activation activation = Activation::none;  ///< The function that is applied to each element last.
  /// The copy of `b` that `pack` made, or null. If there is a packed copy, `b` itself is not read.
  const float* packed_b = nullptr;
};

/// Returns the number of floats that `pack` writes for a matrix of `k` rows and `n` columns.
std::int64_t packed_size(std::int64_t k, std::int64_t n);

/// Copies `b`, which has `k` rows and `n` columns, to `packed` in the order in which the kernels read it. `packed` must
/// have room for `packed_size(k, n)` floats, and is best aligned to 64 bytes.
///
/// The order is the same for every instruction set, but may change between releases, so packed data must not be saved.
/// A matrix of four or fewer long, contiguous columns is multiplied faster without packing.
void pack(Matrix<const float> b, std::int64_t k, std::int64_t n, float* packed);

/// Returns the instruction sets that this binary has kernels for and this processor supports, best first.
std::vector<std::string_view> instruction_sets();

/// Controls how `grouped_gemm` runs.
struct GemmOptions {
  /// The threads that share the work, or null to do all work on the calling thread.
  Parallel* parallel = nullptr;
  /// A name from `instruction_sets()`. Any other text selects the best instruction set.
  std::string_view instruction_set{};
  /// Scratch memory. If it has at least `workspace_size(1)` bytes, the call allocates nothing, and uses only as many
  /// threads as the workspace has room for. Otherwise each thread allocates its own scratch memory once, and keeps it.
  std::span<std::byte> workspace{};
};

/// Returns the number of bytes that `GemmOptions::workspace` needs for this many threads.
std::size_t workspace_size(int threads);

/// Computes every product of the group. Members may differ in shape and strides. The threads divide the group by the
/// amount of work, and the results are bit for bit the same however the work is divided.
void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options = {});

}  // namespace weft::inline v1::cpu
