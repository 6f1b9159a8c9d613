// The tuned f32 CPU kernels that work on one row at a time, given plain pointers and strides.
//
// Each result must either occupy exactly the same memory as an operand, or overlap nothing. The kernels allocate no
// memory.
#pragma once

#include "weft/exec/gemm.hpp"

namespace weft::inline v1::cpu {

/// Controls how the kernels in this header run.
struct RowOptions {
  /// The threads that share the work, or null to do all work on the calling thread.
  Parallel* parallel = nullptr;
  /// A name from `instruction_sets()`. Any other text selects the best instruction set.
  std::string_view instruction_set{};
};

/// One layer norm, in which `mean` and `variance` are computed for each row of `x`.
///
///     y[m, n] = activation((x - mean) / sqrt(variance + eps) * weight + bias)
///
/// Give `weight` and `bias` a row stride of 0 to apply the same values to every row.
struct LayerNorm {
  std::int64_t m = 0;                        ///< The number of rows.
  std::int64_t n = 0;                        ///< The number of columns.
  Matrix<const float> x{};                   ///< The input.
  Matrix<const float> weight{};              ///< The scale, which may be null.
  Matrix<const float> bias{};                ///< The shift, which may be null.
  Matrix<float> y{};                         ///< The result.
  float eps = 1e-5F;                         ///< The constant that is added to the variance.
  Activation activation = Activation::none;  ///< The function that is applied to each element last.
};

/// Computes every layer norm of the group.
void grouped_layer_norm(std::span<const LayerNorm> group, const RowOptions& options = {});

/// One softmax, in which each row of `y` is the softmax of the same row of `x`.
struct Softmax {
  std::int64_t m = 0;       ///< The number of rows.
  std::int64_t n = 0;       ///< The number of columns.
  Matrix<const float> x{};  ///< The input.
  Matrix<float> y{};        ///< The result.
};

/// Computes every softmax of the group.
void grouped_softmax(std::span<const Softmax> group, const RowOptions& options = {});

/// One pointwise computation.
///
///     y[m, n] = activation(x op other)
struct Pointwise {
  /// The arithmetic that comes before the activation.
  enum class Op {
    none,  ///< `x` alone; `other` is not read.
    add,   ///< `x + other`
    sub,   ///< `x - other`
    mul,   ///< `x * other`
    div,   ///< `x / other`
  };

  std::int64_t m = 0;                        ///< The number of rows.
  std::int64_t n = 0;                        ///< The number of columns.
  Matrix<const float> x{};                   ///< The left operand.
  Matrix<const float> other{};               ///< The right operand.
  Matrix<float> y{};                         ///< The result.
  Op op = Op::none;                          ///< The arithmetic that combines the operands.
  Activation activation = Activation::none;  ///< The function that is applied to each element last.
};

/// Computes every member of the group.
void grouped_pointwise(std::span<const Pointwise> group, const RowOptions& options = {});

}  // namespace weft::inline v1::cpu
