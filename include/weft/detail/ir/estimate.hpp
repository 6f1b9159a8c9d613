// Guesses at symbolic sizes. They serve costs and samples, never legality.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The hint or, lacking one, a modest value in the range.
inline std::int64_t typical_value(const Symbol& symbol) {
  constexpr std::int64_t modest = 8;
  return symbol.hint.value_or(std::max(symbol.range.min, std::min(modest, symbol.range.max)));
}

inline Size typical(Size size) {
  return size.evaluate([](const Symbol& symbol) { return typical_value(symbol); });
}

inline double estimated(Size size) {
  const Size guess = typical(size);
  return guess.is_constant() ? std::max(static_cast<double>(guess.constant()), 0.0) : 0x1p62;
}

inline double estimated_bytes(Value value) {
  return value.is_tensor() ? estimated(value.meta().numel()) * bit_width(value.dtype()) / 8 : 0;
}

}  // namespace weft::inline v1::detail
