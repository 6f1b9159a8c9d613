#pragma once

#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE double estimated(Size size, const SymbolValues& values) {
  const Size guess = size.evaluate([&](const Symbol& symbol) {
    const auto found = values.find(&symbol);
    return found != values.end() ? found->second : detail::typical_value(symbol);
  });
  return guess.is_constant() ? std::max(static_cast<double>(guess.constant()), 0.0) : 0x1p62;
}

WEFT_INLINE double estimated_bytes(Value value, const SymbolValues& values) {
  if (!value.is_tensor()) return 0;
  // Multiplying the estimates is much faster than multiplying the symbolic sizes.
  double elements = 1;
  for (const Size size : value.sizes()) elements = std::min(elements * estimated(size, values), 0x1p62);
  return elements * bit_width(value.dtype()) / 8;
}

}  // namespace weft::inline v1::pass_helpers
