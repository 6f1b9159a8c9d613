// Queries on dtypes, for weft's own use.
#pragma once

#include <optional>

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

/// Whether a tensor of this dtype may have a gradient. A dtype that weft cannot compute with is assumed to have
/// gradients.
constexpr bool may_have_gradient(DType dtype) { return dtype >= DType::f16; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < dtype_rows.size(); ++i) {
    if (dtype_rows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace weft::inline v1::detail
