// Reference kernels load whole operands as doubles or as 64-bit integers, compute in that type, and store the result.
// This method is slow, but correct for every dtype, stride and overlap.
#pragma once

#include <Eigen/Core>

#include <cstdint>

#include "exec/kernel/convert.hpp"
#include "exec/reference/reference.hpp"

namespace weft::inline v1::detail {

template <class T>
struct ElementStorage {
  Scratch<T> storage;
};

/// Elements in row-major order, as an Eigen array in scratch memory. `T` is double or a 64-bit integer. Assignment
/// never resizes the array.
template <class T>
class Elements : ElementStorage<T>, public Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>> {
 public:
  using Array = Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>>;

  /// Makes `count` zeros.
  explicit Elements(Eigen::Index count = 0)
      : ElementStorage<T>{Scratch<T>(count)}, Array(this->storage.data(), count) {}
  template <class Expression>
  Elements(const Eigen::ArrayBase<Expression>& values) : Elements(values.size()) {
    *this = values;
  }
  Elements(const Elements& other) : ElementStorage<T>(other), Array(this->storage.data(), other.size()) {}
  Elements(Elements&& other) noexcept
      : ElementStorage<T>{std::move(other.storage)}, Array(this->storage.data(), std::ssize(this->storage)) {}

  using Array::operator=;
  Elements& operator=(const Elements&) = delete;
};

using Reals = Elements<double>;

template <class T>
inline constexpr DType wide_dtype = std::is_integral_v<T> ? DType::i64 : DType::f64;

template <class T>
Elements<T> load(const View& view);

/// Converts as ATen does: floats round to nearest, integers wrap, and any non-zero value becomes true.
template <class T>
void store(const Elements<T>& elements, const View& view);

/// What `value` becomes when it is stored as `dtype`.
template <class T>
T rounded(T value, DType dtype);

/// The type in which to do arithmetic on `T` so that integers wrap, as they do in ATen, instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
Wrapping<T> wrap(T value) {
  return static_cast<Wrapping<T>>(value);
}

/// Converts a literal argument to `T`. An integer is not converted through a double, which could lose digits.
template <class T>
T number_as(const Arg& arg) {
  return arg.get<std::int64_t>() ? static_cast<T>(*arg.get<std::int64_t>()) : convert<T>(arg.number().value_or(0));
}

/// Calls `body` with a double for a floating dtype, and with an int64_t for any other.
template <class F>
auto with_wide_type(DType dtype, const F& body) {
  return is_floating(dtype) ? body(double{}) : body(std::int64_t{});
}

/// Returns a step that runs `with_wide_type`, for a body that cannot fail.
template <class F>
Step wide_step(DType dtype, F body) {
  return infallible([dtype, body = std::move(body)] { with_wide_type(dtype, body); });
}

/// Like softmax, but gives zeros for a line in which every element is minus infinity.
Reals safe_softmax(const Reals& line);

/// A dense matrix in scratch memory. The matrix is row-major, or column-major if `is_transposed`.
struct RealMatrix {
  const double* data;
  std::int64_t rows, columns;
  bool is_transposed = false;
};

/// Returns the row-major product of `a` and `b`. `a` is row-major, with `rows` rows and `b.rows` columns.
Reals real_product(const double* a, std::int64_t rows, RealMatrix b);

}  // namespace weft::inline v1::detail
