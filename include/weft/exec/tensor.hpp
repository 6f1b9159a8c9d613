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

/// Elements in host memory. Copies share them. Its metadata is static and has a layout.
class Tensor {
 public:
  /// New memory, not filled in. An unspecified layout becomes row-major, here and below.
  static Result<Tensor> allocate(TensorMeta meta);
  /// A view of the caller's `storage`. `owner` keeps that alive, and may be null.
  static Result<Tensor> borrow(TensorMeta meta, std::span<std::byte> storage, std::shared_ptr<void> owner = nullptr);
  /// A view of a copy of `storage`.
  static Result<Tensor> copy_of(TensorMeta meta, const Bytes& storage);
  /// `values` are in row-major order, and are rounded to the dtype.
  static Result<Tensor> from_values(TensorMeta meta, std::span<const double> values);
  /// The same seed gives the same values on every platform. Floats are uniform in [-1, 1); others are 0 or 1, which
  /// is a valid index or mask for any model.
  static Result<Tensor> random(TensorMeta meta, std::uint64_t seed);

  const TensorMeta& meta() const { return meta_; }
  /// The whole storage, to which the layout applies.
  std::span<std::byte> storage() const { return storage_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  /// The same storage, as a graph holds it. It must not be written afterwards.
  Bytes bytes() const { return {storage_.data(), storage_.size(), owner_}; }

  /// A copy with that layout, or a row-major one.
  Result<Tensor> clone(std::optional<Layout> layout = std::nullopt) const;
  /// The elements in row-major order. It fails for a dtype that weft does not compute with.
  Result<std::vector<double>> values() const;

 private:
  Tensor(TensorMeta meta, std::span<std::byte> storage, std::shared_ptr<void> owner)
      : meta_(std::move(meta)), storage_(storage), owner_(std::move(owner)) {}

  TensorMeta meta_;
  std::span<std::byte> storage_;
  std::shared_ptr<void> owner_;
};

}  // namespace weft::inline v1
