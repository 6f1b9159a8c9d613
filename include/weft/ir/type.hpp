// What is known of a value without running anything: a fake tensor, or a scalar.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "weft/ir/dtype.hpp"
#include "weft/ir/size.hpp"

namespace weft::inline v1 {

struct Device {
  /// As PyTorch spells it: "cpu", "cuda:0".
  std::string name = "cpu";

  bool operator==(const Device&) const = default;
};

/// Where a tensor's elements lie in its storage, counted in elements.
struct Layout {
  Sizes strides{};
  Size offset = 0;

  bool operator==(const Layout&) const = default;
};

/// A fake tensor.
struct TensorMeta {
  DType dtype = DType::f32;
  Sizes sizes{};
  /// None if unspecified, as it is throughout for a host with value semantics. Nothing is spent to preserve that.
  std::optional<Layout> layout{};
  Device device{};

  std::int64_t rank() const { return std::ssize(sizes); }
  Size numel() const { return product(sizes); }

  /// A negative `dim` counts from the end. The size of a dimension that is not there is unknown.
  Size size(std::int64_t dim) const;

  bool operator==(const TensorMeta&) const = default;
};

/// A value that is computed at run time and is no tensor.
struct ScalarMeta {
  enum class Kind { integer, boolean, floating, object };

  Kind kind = Kind::integer;
  /// The value of an integer or boolean, as far as it is known.
  Size value = Size::unknown();
  /// A description in its source's notation, which weft carries but does not read.
  std::string origin{};

  bool operator==(const ScalarMeta&) const = default;
};

class Type {
 public:
  Type(TensorMeta tensor) : meta_(std::move(tensor)) {}
  Type(ScalarMeta scalar) : meta_(std::move(scalar)) {}

  /// Null if the value is of the other kind.
  const TensorMeta* tensor() const { return std::get_if<TensorMeta>(&meta_); }
  const ScalarMeta* scalar() const { return std::get_if<ScalarMeta>(&meta_); }

  /// Whether the value can refer to tensor memory. An object may hold tensors.
  bool has_storage() const { return tensor() || scalar()->kind == ScalarMeta::Kind::object; }

  bool operator==(const Type&) const = default;

  std::size_t hash() const;

 private:
  std::variant<TensorMeta, ScalarMeta> meta_;
};

/// Row-major strides and no offset.
Layout contiguous_layout(const Sizes& sizes);

TensorMeta contiguous_tensor(DType dtype, Sizes sizes, Device device = {});

/// As the text form writes it: `f32[3, 4]`, `f32[3, 4]{1, 3; 8} on "cuda:0"`, `f32[3]{?}`.
std::string to_string(const TensorMeta& meta);

std::string to_string(const Type& type);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/type_impl.hpp"
#endif
