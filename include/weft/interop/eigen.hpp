// Converts tensors to and from Eigen's matrices without copying their elements. The host must provide Eigen 3.4 or
// later.
//
// `meta_of` and `bytes_of` need only `weft::core`. `borrow` and `map` make or take a `Tensor`, and so need
// `weft::weft`.
#pragma once

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <complex>
#include <memory>
#include <type_traits>

#include "weft/exec/tensor.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::eigen {

/// Returns the dtype of the Eigen scalar type `T`. A call does not compile if weft has no matching dtype.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    constexpr DType with_sign[] = {DType::i8, DType::i16, DType::i32, DType::i64};
    constexpr DType without[] = {DType::u8, DType::u16, DType::u32, DType::u64};
    return (std::is_signed_v<T> ? with_sign : without)[std::countr_zero(sizeof(T))];
  } else {
    constexpr bool is[] = {std::is_same_v<T, bool>,
                           std::is_same_v<T, Eigen::half>,
                           std::is_same_v<T, Eigen::bfloat16>,
                           std::is_same_v<T, float>,
                           std::is_same_v<T, double>,
                           std::is_same_v<T, std::complex<float>>,
                           std::is_same_v<T, std::complex<double>>};
    constexpr DType dtypes[] = {DType::boolean, DType::f16, DType::bf16, DType::f32,
                                DType::f64,     DType::c64, DType::c128};
    constexpr auto index = std::find(std::begin(is), std::end(is), true) - std::begin(is);
    static_assert(index < std::ssize(dtypes), "weft has no dtype for this scalar");
    return dtypes[index];
  }
}

/// An Eigen expression whose elements are stored in memory: a matrix, an array, a map, or a block or transpose of any
/// of these.
template <class Matrix>
concept InMemory = (std::remove_cvref_t<Matrix>::Flags & Eigen::DirectAccessBit) != 0;

/// Returns the dtype, sizes and strides of `matrix`. The rank is 1 if `Matrix` is a vector type, and 2 otherwise. Fails
/// if a stride is negative.
template <InMemory Matrix>
Result<TensorMeta> meta_of(const Matrix& matrix);

/// Returns the storage of `matrix` as the `Bytes` of a weight or constant. `owner` keeps the storage alive, and may be
/// null. `matrix` may be a temporary block or map, but not a temporary that owns its elements. Fails if `meta_of`
/// fails.
template <InMemory Matrix>
Result<Bytes> bytes_of(Matrix&& matrix, std::shared_ptr<const void> owner = nullptr);

/// Returns a `Tensor` that views the memory of `matrix`. An executor writes to that memory if the graph writes the
/// input, so the matrix must not be const. `owner`, temporaries and failures are as for `bytes_of`.
template <InMemory Matrix>
Result<Tensor> borrow(Matrix&& matrix, std::shared_ptr<void> owner = nullptr);

/// An Eigen view of a matrix with any sizes and strides.
template <class T>
using Map = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
                       Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// Returns an Eigen view of the memory of `tensor`, which is valid for as long as the tensor lives. A tensor of rank 1
/// becomes a column. Fails if the tensor's dtype is not `dtype_of<T>()`, or if its rank is above 2.
template <class T>
Result<Map<T>> map(const Tensor& tensor);

}  // namespace weft::inline v1::eigen

#include "weft/detail/interop/eigen_impl.hpp"
