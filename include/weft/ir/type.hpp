// The type of a value is all that is known about the value without running the graph. A type describes either a tensor
// or a scalar.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "weft/ir/dtype.hpp"
#include "weft/ir/size.hpp"

namespace weft::inline v1 {

/// The device on which a tensor is stored.
struct Device {
  /// The device's name in PyTorch, such as "cpu" or "cuda:0".
  std::string name = "cpu";

  /// Compares the names, so "cuda" differs from "cuda:0".
  bool operator==(const Device&) const = default;
};

/// Where a tensor's elements lie in its storage, counted in elements.
struct Layout {
  Sizes strides{};  ///< For each dimension, the distance between neighbouring elements.
  Size offset = 0;  ///< The position of the first element.

  /// Whether the strides and the offsets are the same expressions.
  bool operator==(const Layout&) const = default;
};

/// All that describes a tensor apart from its elements, like a fake tensor in PyTorch.
struct TensorMeta {
  /// The type of the elements.
  DType dtype = DType::f32;
  /// The shape, with one size for each dimension.
  Sizes sizes{};
  /// The strides and offset, or `std::nullopt` if they are unspecified. A host with value semantics leaves every layout
  /// unspecified. weft never makes a copy to preserve an unspecified layout.
  std::optional<Layout> layout{};
  /// The device that holds the elements.
  Device device{};

  /// Returns the number of dimensions.
  std::int64_t rank() const { return std::ssize(sizes); }
  /// Returns the number of elements.
  Size numel() const { return product(sizes); }

  /// Returns the size of one dimension, which is unknown if `dim` is out of range. A negative `dim` counts from the
  /// end.
  Size size(std::int64_t dim) const;

  /// Compares all fields. Sizes and strides are equal only if they are the same expressions.
  bool operator==(const TensorMeta&) const = default;
};

/// Describes a value that is computed at run time and is not a tensor.
struct ScalarMeta {
  /// The kinds of value that are not tensors.
  enum class Kind {
    integer,   ///< An integer, such as a size.
    boolean,   ///< A boolean, such as the result of comparing sizes.
    floating,  ///< A floating-point number.
    object,    ///< Any other object, which may hold tensors.
  };

  /// The kind of the value.
  Kind kind = Kind::integer;
  /// The value of an integer or boolean, as far as it is known.
  Size value = Size::unknown();
  /// A description of the value, in the notation of the file or host that it came from. weft does not interpret the
  /// text.
  std::string origin{};

  /// Compares all fields.
  bool operator==(const ScalarMeta&) const = default;
};

/// The type of a value: a `TensorMeta` or a `ScalarMeta`.
class Type {
 public:
  /// Makes the type of a tensor.
  Type(TensorMeta tensor) : meta_(std::move(tensor)) {}
  /// Makes the type of a scalar.
  Type(ScalarMeta scalar) : meta_(std::move(scalar)) {}

  /// Returns the tensor's metadata, or null if the value is a scalar.
  const TensorMeta* tensor() const { return std::get_if<TensorMeta>(&meta_); }
  /// Returns the scalar's metadata, or null if the value is a tensor.
  const ScalarMeta* scalar() const { return std::get_if<ScalarMeta>(&meta_); }

  /// Whether the value can refer to tensor memory. That is true of a tensor, and of an object, which may hold tensors.
  bool has_storage() const { return tensor() || scalar()->kind == ScalarMeta::Kind::object; }

  /// Whether both types are of the same kind and have equal metadata, layouts included.
  bool operator==(const Type&) const = default;

  /// Returns a hash that is equal for equal types.
  std::size_t hash() const;

 private:
  std::variant<TensorMeta, ScalarMeta> meta_;
};

/// Returns the layout that has row-major strides for `sizes`, and the offset 0.
Layout contiguous_layout(const Sizes& sizes);

/// Returns the metadata of a tensor that has row-major strides and the offset 0.
TensorMeta contiguous_tensor(DType dtype, Sizes sizes, Device device = {});

/// Formats a tensor's type as the text form does:
///
///     f32[3, 4]                          contiguous, on the CPU
///     f32[3, 4]{1, 3; 8} on "cuda:0"     with strides, an offset and a device
///     f32[3]{?}                          with an unspecified layout
std::string to_string(const TensorMeta& meta);

/// Formats the type of a tensor or a scalar as the text form does.
std::string to_string(const Type& type);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/type_impl.hpp"
#endif
