// What the executor's random inputs and the verifier's samples share.
#pragma once

#include <random>

#include "weft/ir/type.hpp"

namespace weft::inline v1::detail {

/// In [-1, 1). The standard fixes the sequence of bits, but not what its distributions make of it.
double signed_uniform(auto& bits) { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; }

/// A tensor of this type in host memory, with a value for each symbol.
inline TensorMeta concrete(TensorMeta meta, FunctionRef<Size(const Symbol&)> value_of) {
  const auto settle = [&](Size& size) { size = size.evaluate(value_of); };
  meta.device = {};
  std::ranges::for_each(meta.sizes, settle);
  if (!meta.layout) return meta;
  std::ranges::for_each(meta.layout->strides, settle);
  settle(meta.layout->offset);
  return meta;
}

}  // namespace weft::inline v1::detail
