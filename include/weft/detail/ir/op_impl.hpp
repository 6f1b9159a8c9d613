#pragma once

#include "weft/ir/op.hpp"

namespace weft::inline v1 {

WEFT_INLINE bool OpDef::has_finite_derivative() const {
  return finite_derivative.value_or(is_known() && family != OpFamily::pointwise && family != OpFamily::region);
}

WEFT_INLINE std::string OpDef::short_name() const {
  const std::size_t start = name.find('.') + 1;
  return name.substr(start, name.find('.', start) - start);
}

WEFT_INLINE std::optional<std::size_t> OpDef::param_index(std::string_view param_name) const {
  for (std::size_t i = 0; i < params.size(); ++i) {
    if (params[i].name == param_name) return i;
  }
  return std::nullopt;
}

}  // namespace weft::inline v1
