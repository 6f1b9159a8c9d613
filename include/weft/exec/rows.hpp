// The tuned f32 kernels that work a row at a time, on plain pointers and strides.
//
// In all of them a result is either just where an operand is, or overlaps nothing. They allocate no memory.
#pragma once

#include "weft/exec/gemm.hpp"

namespace weft::inline v1::cpu {

struct RowOptions {
  /// As in `GemmOptions`.
  Parallel* parallel = nullptr;
  std::string_view instruction_set{};
};

/// y[m, n] = activation((x - mean) / sqrt(variance + eps) * weight + bias), with the mean and variance of each row.
struct LayerNorm {
  std::int64_t m = 0, n = 0;
  /// The last two may be null. A row stride of 0 gives all rows the same.
  Matrix<const float> x{}, weight{}, bias{};
  Matrix<float> y{};
  float eps = 1e-5F;
  Activation activation = Activation::none;
};

void grouped_layer_norm(std::span<const LayerNorm> group, const RowOptions& options = {});

/// y[m, n] = the softmax of each row of x.
struct Softmax {
  std::int64_t m = 0, n = 0;
  Matrix<const float> x{};
  Matrix<float> y{};
};

void grouped_softmax(std::span<const Softmax> group, const RowOptions& options = {});

/// y[m, n] = activation(x op other).
struct Pointwise {
  /// With `none`, `other` is not read.
  enum class Op { none, add, sub, mul, div };

  std::int64_t m = 0, n = 0;
  Matrix<const float> x{}, other{};
  Matrix<float> y{};
  Op op = Op::none;
  Activation activation = Activation::none;
};

void grouped_pointwise(std::span<const Pointwise> group, const RowOptions& options = {});

}  // namespace weft::inline v1::cpu
