// The tensors that the executors take and return.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "weft/ir/type.hpp"
#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

/// A tensor in host memory. Copies of a `Tensor` share their elements.
///
/// The metadata always has constant sizes and a layout. Each function that makes a tensor replaces an unspecified
/// layout with the row-major layout, and fails if the metadata is symbolic or invalid, or if the dtype's elements are
/// not whole bytes.
class Tensor {
 public:
  /// Returns a tensor in new memory, whose elements are uninitialised.
  static Result<Tensor> allocate(TensorMeta meta);

  /// Returns a view of the caller's `storage`. `owner` keeps the storage alive, and may be null. Fails if the storage
  /// is too small, or is misaligned for the dtype.
  static Result<Tensor> borrow(TensorMeta meta, std::span<std::byte> storage, std::shared_ptr<void> owner = nullptr);

  /// Copies `storage`, and returns a view of the copy. Fails if the storage is too small.
  static Result<Tensor> copy_of(TensorMeta meta, const Bytes& storage);

  /// Returns a new tensor that holds `values`, which are given in row-major order and are rounded to the dtype. Fails
  /// unless there is one value for each element, and weft computes with the dtype.
  static Result<Tensor> from_values(TensorMeta meta, std::span<const double> values);

  /// Returns a new tensor of random values, which are the same on every platform for a given seed. Floats are uniform
  /// in [-1, 1). Elements of other dtypes are 0 or 1, so that they can serve as indices or masks in any model.
  static Result<Tensor> random(TensorMeta meta, std::uint64_t seed);

  /// Returns the dtype, sizes, layout and device.
  const TensorMeta& meta() const { return meta_; }
  /// Returns the whole storage, to which the layout's offset and strides apply.
  std::span<std::byte> storage() const { return storage_; }
  /// Returns the object that keeps the storage alive, or null if the storage was borrowed without an owner.
  const std::shared_ptr<void>& owner() const { return owner_; }
  /// Returns the storage, without a copy, as the `Bytes` of a weight or constant. The storage must not be written
  /// afterwards.
  Bytes bytes() const { return {storage_.data(), storage_.size(), owner_}; }

  /// Returns a copy in new memory with the given layout, which is row-major by default.
  Result<Tensor> clone(std::optional<Layout> layout = std::nullopt) const;
  /// Returns the elements in row-major order. Fails for a dtype that weft does not compute with.
  Result<std::vector<double>> values() const;

 private:
  Tensor(TensorMeta meta, std::span<std::byte> storage, std::shared_ptr<void> owner)
      : meta_(std::move(meta)), storage_(storage), owner_(std::move(owner)) {}

  TensorMeta meta_;
  std::span<std::byte> storage_;
  std::shared_ptr<void> owner_;
};

}  // namespace weft::inline v1
