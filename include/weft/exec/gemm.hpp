// Computes groups of matrix products in f32, bf16 or f16 with the tuned CPU kernels, given plain pointers and strides.
// A `bmm` or `baddbmm` is a group with one member for each matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/matrix.hpp"
#include "weft/exec/thread_pool.hpp"
#include "weft/ir/dtype.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::cpu {

/// One matrix product, whose elements are of type `T`. Use it as `Gemm` or `AnyGemm`.
///
///     c[m, n] = activation(alpha * a[m, k] b[k, n] + beta * bias[m, n])
template <class T>
struct BasicGemm {
  std::int64_t m = 0;                        ///< The number of rows of `a` and `c`.
  std::int64_t n = 0;                        ///< The number of columns of `b` and `c`.
  std::int64_t k = 0;                        ///< The number of columns of `a`, and of rows of `b`.
  Matrix<const T> a{};                       ///< The left operand.
  Matrix<const T> b{};                       ///< The right operand.
  Matrix<const T> bias{};                    ///< The bias, which is not read if it is null or `beta` is 0.
  Matrix<T> c{};                             ///< The result, which is never read and must overlap nothing.
  float alpha = 1;                           ///< The factor of the product.
  float beta = 1;                            ///< The factor of the bias.
  Activation activation = Activation::none;  ///< The function that is applied to each element last.
  /// The copy of `b` that `pack` or `pack_as` made, or null. If there is a packed copy, `b` itself is not read.
  const T* packed_b = nullptr;
};

/// A product in f32.
using Gemm = BasicGemm<float>;

/// A product whose dtype is given with the call: f32, bf16 or f16. Strides are still counted in elements. The sums, the
/// bias and the activation are computed in f32, and the result is rounded once, to nearest even.
using AnyGemm = BasicGemm<void>;

/// Returns the number of elements that `pack` writes for a matrix of `k` rows and `n` columns.
std::int64_t packed_size(std::int64_t k, std::int64_t n);

/// Copies `b`, which has `k` rows and `n` columns, to `packed` in the order in which the kernels read it. `packed` must
/// have room for `packed_size(k, n)` floats, and is best aligned to 64 bytes.
///
/// The order is the same for every instruction set, but may change between releases, so packed data must not be saved.
void pack(Matrix<const float> b, std::int64_t k, std::int64_t n, float* packed);

/// Packs a matrix of `dtype` into `packed_size(k, n)` elements of the same dtype. Fails unless `dtype` is f32, bf16 or
/// f16.
Status pack_as(DType dtype, Matrix<const void> b, std::int64_t k, std::int64_t n, void* packed);

/// Returns the instruction sets that this binary has kernels for and this processor supports, best first.
std::vector<std::string_view> instruction_sets();

/// Controls how the products in this header run.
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

/// Computes a group whose matrices all have `dtype`. Fails unless `dtype` is f32, bf16 or f16.
Status grouped_gemm_as(DType dtype, std::span<const AnyGemm> group, const GemmOptions& options = {});

/// Chooses one row of a matrix for each row of a product. Rows may be chosen in any order, and more than once.
struct RowIndices {
  const std::int32_t* data = nullptr;  ///< One index for each row of the product, or null to use the rows in order.
  std::int64_t limit = 0;              ///< The number of rows of the matrix. Every index must be less than this.
};

/// A product whose rows are routed to experts, each with its own `b` and bias, as in a mixture of experts or a server
/// with many adapters. For each row `i` from `offsets[e - 1]` (or 0) up to `offsets[e]`:
///
///     y = row_weights[i] * activation(alpha * a[gather[i]] b[e] + beta * bias[e])
///     c[i] = y              without `scatter`
///     c[scatter[i]] += y    with `scatter`
///
/// Rows from the last offset on are skipped, and their indices are not read.
struct RoutedGemm {
  /// The product of all `m` rows with the first expert. The bias is one row, so its row stride is ignored.
  AnyGemm product{};
  /// The end of each expert's rows, as `aten._grouped_mm` takes them. They must not decrease, nor exceed `product.m`.
  std::span<const std::int32_t> offsets{};
  /// The distance in elements from one expert's `b` to the next, or from one `packed_b` to the next if that is given.
  std::int64_t b_stride = 0;
  /// The distance in elements from one expert's bias to the next.
  std::int64_t bias_stride = 0;
  /// The rows of `a` to read.
  RowIndices gather{};
  /// The rows of `c` to add to, so `c` is read too. The terms of each sum are added in the order of the product's rows.
  RowIndices scatter{};
  /// A factor for each row of the product, or null for 1.
  const float* row_weights = nullptr;
  /// Whether `c` is f32 whatever the operands' dtype. Otherwise each addition to `c` is rounded to that dtype.
  bool has_f32_result = false;
};

/// Computes a routed product whose matrices have `dtype`, which must be f32, bf16 or f16. Results are bit for bit the
/// same for any number of threads. If an offset or an index is out of range, fails before anything is written.
Status routed_gemm(DType dtype, const RoutedGemm& routed, const GemmOptions& options = {});

}  // namespace weft::inline v1::cpu
