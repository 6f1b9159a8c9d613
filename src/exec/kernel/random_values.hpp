// Helpers for making the executor's random inputs and the verifier's samples.
#pragma once

#include <random>

#include "weft/ir/type.hpp"

namespace weft::inline v1::detail {

/// Returns a random number in [-1, 1). Standard distributions are avoided because their results differ between standard
/// libraries, whereas an engine's sequence of bits does not.
double signed_uniform(auto& bits) { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; }

/// Returns `meta` with each symbol replaced by its value, and with the host as its device.
inline TensorMeta concrete(TensorMeta meta, FunctionRef<Size(const Symbol&)> value_of) {
  const auto substitute = [&](Size& size) { size = size.evaluate(value_of); };
  meta.device = {};
  std::ranges::for_each(meta.sizes, substitute);
  if (!meta.layout) return meta;
  std::ranges::for_each(meta.layout->strides, substitute);
  substitute(meta.layout->offset);
  return meta;
}

}  // namespace weft::inline v1::detail
