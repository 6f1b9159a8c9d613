// A typical value for each symbol, for estimates and for sample inputs.
#pragma once

#include "weft/ir/size.hpp"

namespace weft::inline v1::detail {

/// The hint or, lacking one, a modest value in the range.
inline std::int64_t typical_value(const Symbol& symbol) {
  constexpr std::int64_t modest = 8;
  return symbol.hint.value_or(std::max(symbol.range.min, std::min(modest, symbol.range.max)));
}

inline Size typical(Size size) {
  return size.evaluate([](const Symbol& symbol) { return typical_value(symbol); });
}

}  // namespace weft::inline v1::detail
