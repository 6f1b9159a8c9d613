#pragma once

#include <algorithm>
#include <array>

#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

inline constexpr std::array<const char*, 6> cast_ops = {"aten._to_copy",  "aten.to.dtype",
                                                        "aten.to.device", "aten.to.dtype_layout",
                                                        "aten.type_as",   "prims.convert_element_type"};

inline bool is_cast(Node node) {
  return std::ranges::any_of(cast_ops, [&](const char* name) { return node.is(name); });
}

inline Value cast(Builder& b, Value x, DType dtype) {
  return x.dtype() == dtype ? x : b("aten._to_copy", {x, {"dtype", dtype}});
}

}  // namespace weft::inline v1::detail
