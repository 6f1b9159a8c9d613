// What the tests of the tuned kernels share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "weft/exec/gemm.hpp"

namespace weft::inline v1::cpu {

using Index = std::int64_t;

inline constexpr float poison = std::numeric_limits<float>::quiet_NaN();

/// The layouts before `row` give each element its own address, and so can be used for the output c.
enum class Layout { row_major, column_major, padded, padded_columns, scattered, reversed, row, column, scalar, absent };

/// The number of bits in the significand, without the leading one, and the least exponent of a normal number.
struct Format {
  explicit Format(DType dtype)
      : bits(dtype == DType::f32   ? 23
             : dtype == DType::f16 ? 10
                                   : 7),
        least(dtype == DType::f16 ? -14 : -126) {}

  /// The distance from `x` to the next number of greater magnitude.
  double spacing(double x) const { return std::ldexp(1.0, std::max(x == 0 ? least : std::ilogb(x), least) - bits); }

  /// Rounds to nearest even, and returns the bits of a 16-bit format.
  std::uint16_t encode(double x) const {
    if (std::isnan(x)) return 0x7fff;
    const int infinity = 0x7fff >> bits << bits, sign = std::signbit(x) ? 0x8000 : 0;
    if (std::isinf(x)) return sign | infinity;
    const int exponent = std::ilogb(spacing(x)) + bits - least;
    return sign | std::min(infinity, (exponent << bits) + static_cast<int>(std::nearbyint(std::abs(x) / spacing(x))));
  }

  float decode(std::uint16_t code) const {
    const int exponent = (code & 0x7fff) >> bits, fraction = code & ((1 << bits) - 1);
    const float sign = code & 0x8000 ? -1 : 1;
    if (exponent == 0x7fff >> bits) return fraction != 0 ? poison : sign * std::numeric_limits<float>::infinity();
    return sign * std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1 << bits : 0)),
                             std::max(exponent - 1, 0) + least - bits);
  }

  int bits, least;
};

/// A matrix surrounded by NaNs, which spoil any result that reads them and reveal stray writes. Without these guard
/// cells the allocation fits exactly, so that the address sanitizer sees even stray reads whose values are unused.
class Operand {
 public:
  Operand(Index rows, Index columns, Layout layout, Index guard) : rows_(rows), columns_(columns) {
    switch (layout) {
      case Layout::row_major: matrix_ = {nullptr, columns, 1}; break;
      case Layout::column_major: matrix_ = {nullptr, 1, rows}; break;
      case Layout::padded: matrix_ = {nullptr, columns + 3, 1}; break;
      case Layout::padded_columns: matrix_ = {nullptr, 1, rows + 5}; break;
      case Layout::scattered: matrix_ = {nullptr, 2 * columns + 1, 2}; break;
      case Layout::reversed: matrix_ = {nullptr, -columns, -1}; break;
      case Layout::row: matrix_ = {nullptr, 0, 1}; break;
      case Layout::column: matrix_ = {nullptr, 1, 0}; break;
      case Layout::scalar: matrix_ = {nullptr, 0, 0}; break;
      case Layout::absent: rows_ = 0; break;
    }
    if (rows_ == 0 || columns_ == 0) return;
    const Index last = (rows - 1) * matrix_.row_stride + (columns - 1) * matrix_.column_stride;
    cells_.assign(std::abs(last) + 1 + 2 * guard, poison);
    matrix_.data = cells_.data() + guard + std::max<Index>(0, -last);
  }

  float& at(Index i, Index j) const { return matrix_.data[i * matrix_.row_stride + j * matrix_.column_stride]; }
  Matrix<const float> input() const { return {matrix_.data, matrix_.row_stride, matrix_.column_stride}; }
  Matrix<float> output() const { return matrix_; }
  Index written() const {
    return std::ranges::count_if(cells_, [](float x) { return !std::isnan(x); });
  }
  void clear() { std::ranges::fill(cells_, poison); }

  /// Rounds the cells to `dtype`, and returns the matrix in a copy of that dtype.
  template <class Void = const void>
  Matrix<Void> as(DType dtype) {
    if (dtype == DType::f32 || !matrix_.data) return {matrix_.data, matrix_.row_stride, matrix_.column_stride};
    halves_.resize(cells_.size());
    std::ranges::transform(cells_, halves_.begin(), [format = Format(dtype)](float x) { return format.encode(x); });
    read_back(dtype);
    return {&halves_[matrix_.data - cells_.data()], matrix_.row_stride, matrix_.column_stride};
  }
  /// Sets the cells to what the copy that `as` returned now holds.
  void read_back(DType dtype) {
    if (halves_.empty()) return;
    static const auto table_of = [](DType each) {
      std::vector<float> values(1 << 16);
      for (int code = 0; code < 1 << 16; ++code) values[code] = Format(each).decode(code);
      return values;
    };
    static const std::vector<float> bf16 = table_of(DType::bf16), f16 = table_of(DType::f16);
    const float* const values = (dtype == DType::f16 ? f16 : bf16).data();
    for (std::size_t i = 0; i < halves_.size(); ++i) cells_[i] = values[halves_[i]];
  }

  void randomize(std::mt19937& random) {
    for (Index i = 0; i < rows_; ++i) {
      for (Index j = 0; j < columns_; ++j) at(i, j) = static_cast<float>(random()) * 0x1p-31F - 1;
    }
  }

 private:
  Index rows_, columns_;
  Matrix<float> matrix_;
  std::vector<float> cells_;
  std::vector<std::uint16_t> halves_;
};

inline constexpr DType gemm_dtypes[] = {DType::f32, DType::bf16, DType::f16};

/// Claims any number of threads, and runs the tasks last to first.
struct FakeParallel final : Parallel {
  explicit FakeParallel(int claimed) : threads(claimed) {}
  int concurrency() const override { return threads; }
  void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) override {
    tasks += count;
    while (count > 0) task(--count);
  }
  int threads;
  std::size_t tasks = 0;
};

inline constexpr int activation_count = static_cast<int>(Activation::gelu_tanh) + 1;

inline double activated(Activation kind, double x) {
  const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  switch (kind) {
    case Activation::none: return x;
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::tanh: return std::tanh(x);
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    default: return x / (1 + std::exp(-2 * cubic));
  }
}

}  // namespace weft::inline v1::cpu
