// The interface between the host and the kernels for all ops but products. A loop walks views of one shape, a row at a
// time, and each block of a launch takes one slice of one loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/cuda/formulas.hpp"
#include "weft/exec/matrix.hpp"

namespace weft::inline v1::detail::gpu {

/// The dtypes that weft computes with, in the order of `DType`. The kernels do not include the header of `DType`.
enum class Element : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

inline constexpr int loop_threads = 256, max_outer_rank = 6;

/// How many elements of a line a thread can keep in registers.
inline constexpr int held_elements = 16;

/// A view, as a kernel sees it.
struct DeviceView {
  /// If `data` is null, every element has the value `number`.
  std::byte* data = nullptr;
  float number = 0;
  Element element = Element::f32;
  /// Whether rows are contiguous, and aligned for reading four elements at once.
  bool has_quads = false;
  /// The stride along a row, and the stride of each outer dimension, in bytes.
  std::int64_t step = 0, strides[max_outer_rank] = {};
};

/// An op on lines. A line is a set of elements whose coordinates differ only in the dimensions that the op combines.
enum class LineOp : std::uint8_t {
  sum,
  mean,
  max,
  min,
  norm,
  variance,
  deviation,
  log_sum_exp,
  softmax,
  safe_softmax,
  log_softmax,
  layer_norm,
  rms_norm,
};

struct Loop {
  /// The number of elements in a row.
  std::uint32_t length = 0;
  /// The outer dimensions, innermost first.
  std::uint32_t rank = 0, sizes[max_outer_rank] = {};
  cpu::Activation activation = cpu::Activation::none;

  /// For a copy: the number of bytes that are moved as one element.
  std::uint32_t item_size = 0;

  /// For a pointwise op: the formula, the dtype to which the operands are rounded, and the fourth argument, which is
  /// never a tensor.
  Formula formula{};
  Element common = Element::f32;
  float last_argument = 0;

  /// For an op on lines: each line consists of `segments` rows, and is shared by `lanes` threads, a power of two.
  LineOp line_op{};
  std::uint32_t segments = 1, lanes = 1;
  /// The eps of a norm, or the correction of a variance.
  float eps_or_correction = 0;

  /// For an op that writes whole lines, the second operand is a weight and the third is a bias.
  DeviceView result{}, operands[3] = {};
  /// The extra results of `native_layer_norm`. For other ops their data is null.
  DeviceView mean{}, inverse_deviation{};
};

/// The part of a loop that one block computes. `first` and `count` are in elements for a copy, in quads (four adjacent
/// elements) for a pointwise op, and in lines for an op on lines.
struct alignas(16) Slice {
  std::uint32_t loop, first, count;
};

}  // namespace weft::inline v1::detail::gpu
