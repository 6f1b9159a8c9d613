// Questions about dtypes that only weft itself asks.
#pragma once

#include <optional>

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

/// Of those that weft only carries, any may.
constexpr bool may_have_gradient(DType dtype) { return dtype >= DType::f16; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < dtype_rows.size(); ++i) {
    if (dtype_rows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace weft::inline v1::detail
