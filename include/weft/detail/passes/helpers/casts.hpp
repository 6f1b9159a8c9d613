#pragma once

#include <algorithm>
#include <array>

#include "weft/ir/builder.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

inline constexpr std::array<const char*, 6> cast_ops = {"aten._to_copy",  "aten.to.dtype",
                                                        "aten.to.device", "aten.to.dtype_layout",
                                                        "aten.type_as",   "prims.convert_element_type"};

inline bool is_cast(Node node) {
  return std::ranges::any_of(cast_ops, [&](const char* name) { return node.is(name); });
}

/// `x` in the dtype of `model`, also once the module has been moved to another.
inline Value cast_like(Rewrite& rw, Value x, Value model) {
  if (x.dtype() == model.dtype()) return x;
  return rw.can_emit("aten.type_as") ? rw("aten.type_as", {x, model})
                                     : rw("aten._to_copy", {x, {"dtype", model.dtype()}});
}

/// Zeros of the dtype and on the device of `model`, likewise.
inline Value zeros_like(Rewrite& rw, Value model, Arg::List sizes) {
  if (rw.can_emit("aten.new_zeros")) return rw("aten.new_zeros", {model, std::move(sizes)});
  return rw("aten.zeros", {std::move(sizes), {"dtype", model.dtype()}, {"device", model.meta().device}});
}

}  // namespace weft::inline v1::detail
