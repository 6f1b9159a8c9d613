// Any group of matrix products on a GPU, on device pointers and strides. A `bmm` or `baddbmm` is a group with one
// member for each matrix.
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

/// c[m, n] = activation(alpha * a[m, k] b[k, n] + beta * bias[m, n]), summed in f32. Strides count elements.
/// `c` is only written, and overlaps nothing. A null bias, or one with `beta == 0`, is not read.
struct Gemm {
  std::int64_t m = 0, n = 0, k = 0;
  Matrix<const void> a{}, b{}, bias{};
  Matrix<void> c{};
  float alpha = 1, beta = 1;
  Activation activation = Activation::none;
};

struct GemmOptions {
  /// Of all matrices: f32, bf16 or f16.
  DType dtype = DType::f32;
  /// Lets tensor cores multiply f32 operands, of whose significands they keep 11 bits.
  bool allow_tf32 = false;
  /// Lets cuBLASLt, if it is installed, compute the large members that it does faster. The first `prepare` that has
  /// such a member loads it.
  bool allow_cublas = true;
};

/// A group that is ready to launch. `load` and `run` neither allocate on the GPU nor wait for it, so they can be
/// captured in a CUDA graph.
class GroupedGemm {
 public:
  /// For the current GPU. Members may differ in shape, strides and alignment. Their addresses are fixed from here on.
  static Result<GroupedGemm> prepare(std::span<const Gemm> group, const GemmOptions& options = {});

  GroupedGemm(GroupedGemm&&) noexcept;
  GroupedGemm& operator=(GroupedGemm&&) noexcept;
  ~GroupedGemm();

  std::size_t workspace_size() const;

  /// Writes the group's description into device memory that is aligned to 256 bytes. The caller owns it, but must not
  /// touch it until the last run has ended.
  Status load(std::span<std::byte> workspace, Stream stream);

  /// Computes every product, on the stream of `load` or on one that waits for it.
  Status run(Stream stream) const;

 private:
  struct State;
  explicit GroupedGemm(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1::cuda
