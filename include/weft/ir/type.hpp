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
  Size size(std::int64_t dim) const {
    return dim < -rank() || dim >= rank() ? Size::unknown() : sizes[dim < 0 ? dim + rank() : dim];
  }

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

  std::size_t hash() const {
    if (scalar()) return detail::mix(scalar()->value.hash(), detail::hash_text(scalar()->origin));
    auto seed = static_cast<std::size_t>(tensor()->dtype);
    for (const Size size : tensor()->sizes) seed = detail::mix(seed, size.hash());
    if (!tensor()->layout) return seed;
    for (const Size stride : tensor()->layout->strides) seed = detail::mix(seed, stride.hash());
    return detail::mix(seed, tensor()->layout->offset.hash());
  }

 private:
  std::variant<TensorMeta, ScalarMeta> meta_;
};

/// Row-major strides and no offset.
inline Layout contiguous_layout(const Sizes& sizes) {
  Layout layout{Sizes(sizes.size())};
  Size step = 1;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    layout.strides[d] = step;
    if (sizes[d] != 0) step = step * sizes[d];
  }
  return layout;
}

inline TensorMeta contiguous_tensor(DType dtype, Sizes sizes, Device device = {}) {
  Layout layout = contiguous_layout(sizes);
  return {dtype, std::move(sizes), std::move(layout), std::move(device)};
}

/// As the text form writes it: `f32[3, 4]`, `f32[3, 4]{1, 3; 8} on "cuda:0"`, `f32[3]{?}`.
inline std::string to_string(const TensorMeta& meta) {
  std::string out = to_string(meta.dtype) + to_string(meta.sizes);
  if (!meta.layout) {
    out += "{?}";
  } else if (*meta.layout != contiguous_layout(meta.sizes)) {
    out += "{" + detail::join(meta.layout->strides, [](Size stride) { return to_string(stride); });
    out += meta.layout->offset == 0 ? "}" : "; " + to_string(meta.layout->offset) + "}";
  }
  return meta.device == Device{} ? out : out + " on " + detail::quote(meta.device.name);
}

namespace detail {
inline constexpr std::array<std::string_view, 4> scalar_kind_names = {"int", "flag", "float", "object"};
}

inline std::string to_string(const Type& type) {
  if (type.tensor()) return to_string(*type.tensor());
  const auto& [kind, value, origin] = *type.scalar();
  std::string out(detail::scalar_kind_names[static_cast<std::size_t>(kind)]);
  if (!value.is_unknown()) out += "(" + to_string(value) + ")";
  return origin.empty() ? out : out + " from " + detail::quote(origin);
}

}  // namespace weft::inline v1
