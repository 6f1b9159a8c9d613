// Computes any group of matrix products on a GPU, given device pointers and strides. A `bmm` or `baddbmm` is a group
// with one member for each matrix.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "weft/exec/cuda/device.hpp"
#include "weft/exec/gemm.hpp"
#include "weft/ir/dtype.hpp"

namespace weft::inline v1::cuda {

using cpu::Activation;
using cpu::Matrix;

/// One matrix product, whose sums are accumulated in f32. Strides are counted in elements.
///
///     c[m, n] = activation(alpha * a[m, k] b[k, n] + beta * bias[m, n])
struct Gemm {
  std::int64_t m = 0;                        ///< The number of rows of `a` and `c`.
  std::int64_t n = 0;                        ///< The number of columns of `b` and `c`.
  std::int64_t k = 0;                        ///< The number of columns of `a`, and of rows of `b`.
  Matrix<const void> a{};                    ///< The left operand.
  Matrix<const void> b{};                    ///< The right operand.
  Matrix<const void> bias{};                 ///< The bias, which is not read if it is null or `beta` is 0.
  Matrix<void> c{};                          ///< The result, which is never read and must overlap nothing.
  float alpha = 1;                           ///< The factor of the product.
  float beta = 1;                            ///< The factor of the bias.
  Activation activation = Activation::none;  ///< The function that is applied to each element last.
};

/// The options that apply to all products of a group.
struct GemmOptions {
  /// The dtype of all matrices: f32, bf16 or f16.
  DType dtype = DType::f32;
  /// Whether tensor cores may multiply f32 operands, in which case only 11 bits of each significand are used.
  bool allow_tf32 = false;
  /// Whether cuBLASLt, if it is installed, may compute the large members for which it is faster than weft's kernels.
  /// The library is loaded by the first `GroupedGemm::prepare` that has such a member.
  bool allow_cublas = true;
  /// Whether preparing a group times the promising kernels and tile sizes, instead of trusting estimates. Preparing
  /// then allocates GPU memory, reads the operands and waits for the GPU, but writes no result. Rounding may differ
  /// from one preparation to the next.
  bool autotune = false;
};

struct ExpertLayer;
struct RoutedGemm;

/// A group of products that is ready to launch. Call `prepare`, then `load`, and then `run` any number of times. `load`
/// and `run` neither allocate GPU memory nor wait for the GPU, so they can be captured in a CUDA graph.
class GroupedGemm {
 public:
  /// Prepares `group` for the current GPU. Members may differ in shape, strides and alignment. Every run uses the
  /// addresses that are given here.
  static Result<GroupedGemm> prepare(std::span<const Gemm> group, const GemmOptions& options = {});

  ///@{
  /// A `GroupedGemm` can be moved but not copied. After a move, the source may only be assigned to or destroyed.
  GroupedGemm(GroupedGemm&&) noexcept;
  GroupedGemm& operator=(GroupedGemm&&) noexcept;
  ~GroupedGemm();
  ///@}

  /// Returns the number of bytes of device memory that `load` needs.
  std::size_t workspace_size() const;

  /// Writes the group's description into `workspace`, which must be device memory of at least `workspace_size()` bytes,
  /// aligned to 256 bytes. The caller owns the workspace, but must not use or free it until the last run has ended.
  Status load(std::span<std::byte> workspace, Stream stream);

  /// Queues every product on `stream`, which must be the stream that `load` was given or a stream that waits for it.
  /// Runs share the workspace, so they must not overlap.
  Status run(Stream stream) const;

 private:
  friend Result<GroupedGemm> prepare_routed(const RoutedGemm& routed, const GemmOptions& options);
  friend Result<GroupedGemm> prepare_experts(const ExpertLayer& layer, const GemmOptions& options);

  struct State;
  explicit GroupedGemm(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1::cuda
