// These definitions depend on the host's own copy of Eigen, so they are always included, even with WEFT_COMPILED.
#pragma once

#include <span>
#include <utility>

#include "weft/detail/ir/strides.hpp"
#include "weft/interop/eigen.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// Whether a forwarding reference that deduces `Matrix` is bound to a temporary that owns its elements. A temporary
/// block or map does not count, because its elements belong to another object.
template <class Matrix>
inline constexpr bool is_temporary_matrix =
    std::is_same_v<std::remove_cv_t<Matrix>, typename std::remove_cvref_t<Matrix>::PlainObject>;

}  // namespace weft::inline v1::detail

namespace weft::inline v1::eigen {

template <InMemory Matrix>
Result<TensorMeta> meta_of(const Matrix& matrix) {
  TensorMeta meta{dtype_of<typename Matrix::Scalar>(),
                  {matrix.rows(), matrix.cols()},
                  Layout{{matrix.rowStride(), matrix.colStride()}}};
  if constexpr (Matrix::IsVectorAtCompileTime) meta = {meta.dtype, {matrix.size()}, Layout{{matrix.innerStride()}}};
  WEFT_TRY(detail::check_meta(meta));
  return meta;
}

template <InMemory Matrix>
Result<Bytes> bytes_of(Matrix&& matrix, std::shared_ptr<const void> owner) {
  static_assert(!detail::is_temporary_matrix<Matrix>, "the bytes would outlive this matrix");
  WEFT_ASSIGN(const TensorMeta meta, meta_of(matrix));
  return Bytes(matrix.data(), storage_bytes(meta), std::move(owner));
}

template <InMemory Matrix>
Result<Tensor> borrow(Matrix&& matrix, std::shared_ptr<void> owner) {
  static_assert(!detail::is_temporary_matrix<Matrix>, "the tensor would outlive this matrix");
  WEFT_ASSIGN(TensorMeta meta, meta_of(matrix));
  const std::span storage(reinterpret_cast<std::byte*>(matrix.data()), storage_bytes(meta));
  return Tensor::borrow(std::move(meta), storage, std::move(owner));
}

template <class T>
Result<Map<T>> map(const Tensor& tensor) {
  const TensorMeta& meta = tensor.meta();
  if (meta.dtype != dtype_of<T>() || meta.rank() > 2)
    return invalid("{} is not a matrix of {}", to_string(meta), to_string(dtype_of<T>()));
  const auto at = [&](const Sizes& list, std::int64_t d) { return d < meta.rank() ? list[d].constant() : 1; };
  T* const first =
      reinterpret_cast<T*>(tensor.storage().data()) + (meta.numel() == 0 ? 0 : meta.layout->offset.constant());
  return Map<T>(first, at(meta.sizes, 0), at(meta.sizes, 1),
                {at(meta.layout->strides, 0), at(meta.layout->strides, 1)});
}

}  // namespace weft::inline v1::eigen
