// What the host and the kernels for everything but products know of each other. A loop walks views of one shape, a row
// at a time, and each block of a launch takes one slice of one loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/cuda/formulas.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::inline v1::detail::gpu {

/// The dtypes that weft computes with, in the order of `DType`, whose header the kernels do without.
enum class Element : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

inline constexpr int loop_threads = 256, max_outer_rank = 6;

/// How many elements of a line a thread can keep in registers.
inline constexpr int held_elements = 16;

struct Walker {
  /// If null, every element is `number`.
  std::byte* data = nullptr;
  float number = 0;
  Element element = Element::f32;
  /// Rows are contiguous, and aligned for reading four elements at once.
  bool has_quads = false;
  /// In bytes: along a row, and for each outer dimension.
  std::int64_t step = 0, strides[max_outer_rank] = {};
};

/// What becomes of a line: the elements that differ only in the dimensions that an op combines.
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
  /// Of a row.
  std::uint32_t length = 0;
  /// The outer dimensions, innermost first.
  std::uint32_t rank = 0, sizes[max_outer_rank] = {};
  cpu::Activation activation = cpu::Activation::none;

  /// For a copy: the bytes that count as one element.
  std::uint32_t item_size = 0;

  /// For a pointwise op, with the dtype to which it rounds its operands. Its fourth argument is never a tensor.
  Formula formula{};
  Element common = Element::f32;
  float last_argument = 0;

  /// For an op on lines, each of which is `segments` rows, and has a power of two of threads.
  LineOp line_op{};
  std::uint32_t segments = 1, lanes = 1;
  /// The eps of a norm, or the correction of a variance.
  float setting = 0;

  /// The second and third operand of an op that writes lines are a weight and a bias.
  Walker result{}, operands[3] = {};
  /// What `native_layer_norm` also returns, or null.
  Walker mean{}, inverse_deviation{};
};

/// It counts elements of a copy, quads of a pointwise op, and lines.
struct alignas(16) Slice {
  std::uint32_t loop, first, count;
};

}  // namespace weft::inline v1::detail::gpu
