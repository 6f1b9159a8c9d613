// Chooses a typical value for each symbol, for estimates and for sample inputs.
#pragma once

#include "weft/ir/size.hpp"

namespace weft::inline v1::detail {

/// Returns the symbol's hint or, if it has no hint, a small value within its range.
inline std::int64_t typical_value(const Symbol& symbol) {
  constexpr std::int64_t small_size = 8;
  return symbol.hint.value_or(std::max(symbol.range.min, std::min(small_size, symbol.range.max)));
}

/// Evaluates `size` with each symbol at its typical value.
inline Size typical(Size size) {
  return size.evaluate([](const Symbol& symbol) { return typical_value(symbol); });
}

}  // namespace weft::inline v1::detail
