#pragma once

#include "weft/detail/ir/keywords.hpp"
#include "weft/detail/support/interner.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/type.hpp"

namespace weft::inline v1 {

WEFT_INLINE Size TensorMeta::size(std::int64_t dim) const {
  return dim < -rank() || dim >= rank() ? Size::unknown() : sizes[dim < 0 ? dim + rank() : dim];
}

WEFT_INLINE std::size_t Type::hash() const {
  if (scalar()) return detail::mix(scalar()->value.hash(), detail::hash_text(scalar()->origin));
  auto seed = static_cast<std::size_t>(tensor()->dtype);
  for (const Size size : tensor()->sizes) seed = detail::mix(seed, size.hash());
  if (!tensor()->layout) return seed;
  for (const Size stride : tensor()->layout->strides) seed = detail::mix(seed, stride.hash());
  return detail::mix(seed, tensor()->layout->offset.hash());
}

WEFT_INLINE Layout contiguous_layout(const Sizes& sizes) {
  Layout layout{Sizes(sizes.size())};
  Size step = 1;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    layout.strides[d] = step;
    if (sizes[d] != 0) step = step * sizes[d];
  }
  return layout;
}

WEFT_INLINE TensorMeta contiguous_tensor(DType dtype, Sizes sizes, Device device) {
  Layout layout = contiguous_layout(sizes);
  return {dtype, std::move(sizes), std::move(layout), std::move(device)};
}

WEFT_INLINE std::string to_string(const TensorMeta& meta) {
  std::string out = to_string(meta.dtype) + to_string(meta.sizes);
  if (!meta.layout) {
    out += "{?}";
  } else if (*meta.layout != contiguous_layout(meta.sizes)) {
    out += "{" + detail::join(meta.layout->strides, [](Size stride) { return to_string(stride); });
    out += meta.layout->offset == 0 ? "}" : "; " + to_string(meta.layout->offset) + "}";
  }
  return meta.device == Device{} ? out : out + " on " + detail::quote(meta.device.name);
}

WEFT_INLINE std::string to_string(const Type& type) {
  if (type.tensor()) return to_string(*type.tensor());
  const auto& [kind, value, origin] = *type.scalar();
  std::string out(detail::scalar_kind_names[static_cast<std::size_t>(kind)]);
  if (!value.is_unknown()) out += "(" + to_string(value) + ")";
  return origin.empty() ? out : out + " from " + detail::quote(origin);
}

}  // namespace weft::inline v1
