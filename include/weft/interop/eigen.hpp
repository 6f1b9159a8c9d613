// Tensors to and from Eigen's matrices, without copies. It takes Eigen 3.4 or later, which the host provides.
//
// `meta_of` and `bytes_of` need only `weft::core`. The others make or take a `Tensor`, and so need `weft::weft`.
#pragma once

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <complex>
#include <memory>
#include <type_traits>
#include <utility>

#include "weft/detail/ir/strides.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// A temporary block or map is fine, since its memory is another's.
template <class Matrix>
inline constexpr bool is_temporary_matrix =
    std::is_same_v<std::remove_cv_t<Matrix>, typename std::remove_cvref_t<Matrix>::PlainObject>;

}  // namespace weft::inline v1::detail

namespace weft::inline v1::eigen {

/// That of one of Eigen's scalars.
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

/// A matrix, an array, a map, or a block or transpose of one: whatever lies in memory.
template <class Matrix>
concept InMemory = (std::remove_cvref_t<Matrix>::Flags & Eigen::DirectAccessBit) != 0;

/// Of rank 1 if the type is a vector's, and else of rank 2.
template <InMemory Matrix>
Result<TensorMeta> meta_of(const Matrix& matrix) {
  TensorMeta meta{dtype_of<typename Matrix::Scalar>(),
                  {matrix.rows(), matrix.cols()},
                  Layout{{matrix.rowStride(), matrix.colStride()}}};
  if constexpr (Matrix::IsVectorAtCompileTime) meta = {meta.dtype, {matrix.size()}, Layout{{matrix.innerStride()}}};
  WEFT_TRY(detail::check_meta(meta));
  return meta;
}

/// Its storage, as a weight or constant holds it. `owner` keeps it alive, and may be null.
template <InMemory Matrix>
Result<Bytes> bytes_of(Matrix&& matrix, std::shared_ptr<const void> owner = nullptr) {
  static_assert(!detail::is_temporary_matrix<Matrix>, "the bytes would outlive this matrix");
  WEFT_ASSIGN(const TensorMeta meta, meta_of(matrix));
  return Bytes(matrix.data(), storage_bytes(meta), std::move(owner));
}

/// A view of the same memory, which the executor writes if the graph says so. The matrix must not be const.
template <InMemory Matrix>
Result<Tensor> borrow(Matrix&& matrix, std::shared_ptr<void> owner = nullptr) {
  static_assert(!detail::is_temporary_matrix<Matrix>, "the tensor would outlive this matrix");
  WEFT_ASSIGN(TensorMeta meta, meta_of(matrix));
  const std::span storage(reinterpret_cast<std::byte*>(matrix.data()), storage_bytes(meta));
  return Tensor::borrow(std::move(meta), storage, std::move(owner));
}

/// A matrix with any strides.
template <class T>
using Map = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
                       Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// The same memory, for as long as the tensor lives. One of rank 1 is a column.
template <class T>
Result<Map<T>> map(const Tensor& tensor) {
  const TensorMeta& meta = tensor.meta();
  if (meta.dtype != dtype_of<T>() || meta.rank() > 2)
    return invalid("{} is no matrix of {}", to_string(meta), to_string(dtype_of<T>()));
  const auto at = [&](const Sizes& list, std::int64_t d) { return d < meta.rank() ? list[d].constant() : 1; };
  T* const first =
      reinterpret_cast<T*>(tensor.storage().data()) + (meta.numel() == 0 ? 0 : meta.layout->offset.constant());
  return Map<T>(first, at(meta.sizes, 0), at(meta.sizes, 1),
                {at(meta.layout->strides, 0), at(meta.layout->strides, 1)});
}

}  // namespace weft::inline v1::eigen
