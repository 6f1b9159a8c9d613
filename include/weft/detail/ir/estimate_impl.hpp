#pragma once

#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE double estimated(Size size) {
  const Size guess = detail::typical(size);
  return guess.is_constant() ? std::max(static_cast<double>(guess.constant()), 0.0) : 0x1p62;
}

WEFT_INLINE double estimated_bytes(Value value) {
  return value.is_tensor() ? estimated(value.meta().numel()) * bit_width(value.dtype()) / 8 : 0;
}

}  // namespace weft::inline v1::pass_helpers
