// The interface of the SIMD kernels that are not products (row_simd.cpp). Each runs on the calling thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "exec/kernel/formulas.hpp"
#include "weft/exec/rows.hpp"
#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

using Index = std::int64_t;

/// A matrix of any dtype that weft computes with.
struct AnyMatrix {
  void* data = nullptr;
  Index row_stride = 0, column_stride = 0;
  DType dtype = DType::f32;
};

/// result[m, n] = formula(operands). The operands are converted to f32, or to i64 if `is_integer`, and the formula must
/// be defined for that type. An integer divisor must be positive.
struct Map {
  formulas::Formula formula{};
  bool is_integer = false;
  Index m = 0, n = 0;
  AnyMatrix result{};
  std::array<AnyMatrix, 4> operands{};
};

/// How elements are combined into one. A NaN element makes the result NaN.
enum class Fold : std::uint8_t { sum, sum_of_squares, sum_of_magnitudes, max, min };

/// The positions `first + i * step`, for each i below `count`, and the number that their fold is divided by.
struct FoldWindow {
  Index first = 0, count = 0, step = 1;
  float divisor = 1;
};

/// y[i, w, j] = the fold of x[i, p, j] over the positions p of window w, for i below `m` and j below `n`.
struct Reduction {
  Fold fold{};
  Index m = 0, n = 0;
  std::span<const FoldWindow> windows{};
  const float* x = nullptr;
  float* y = nullptr;
  std::array<Index, 3> x_strides{}, y_strides{};
};

enum class SoftmaxKind : std::uint8_t {
  plain,
  /// A row in which every element is minus infinity gives zeros.
  safe,
  logarithm,
};

/// A row of a table, and the factor with which it is added to a sum.
struct ScaledRow {
  const float* row;
  float factor;
};

struct RowKernels {
  void (*map)(const Map&);
  /// Without `centres`, the mean is taken to be 0, which makes an RMS norm.
  void (*layer_norm)(const cpu::LayerNorm&, bool centres);
  void (*softmax)(const cpu::Softmax&, SoftmaxKind);
  void (*reduce)(const Reduction&);
  /// Adds the rows, each of `n` contiguous elements, to `sum`.
  void (*add_rows)(std::span<const ScaledRow> rows, Index n, float* sum);
};

}  // namespace weft::inline v1::detail
