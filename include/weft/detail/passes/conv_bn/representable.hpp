// Checks that folded weights neither overflow nor underflow when they are rounded to their dtype.
#pragma once

#include <cstring>

#include "weft/detail/passes/conv_bn/layer.hpp"

namespace weft::inline v1::passes::detail {

/// Returns a mask of the exponent bits of all the numbers of a floating `dtype` that fit in a 64-bit word.
constexpr std::uint64_t exponent_bits(DType dtype) {
  if (dtype == DType::f16) return 0x7c00'7c00'7c00'7c00;
  if (dtype == DType::bf16) return 0x7f80'7f80'7f80'7f80;
  return dtype == DType::f32 ? 0x7f80'0000'7f80'0000 : 0x7ff0'0000'0000'0000;
}

/// Returns whether all numbers in `data` are finite. An infinity or a NaN has an exponent of all ones, which is the
/// only exponent that carries into the sign bit when 1 is added to it.
inline bool all_finite(const Bytes& data, DType dtype) {
  const std::uint64_t exponents = exponent_bits(dtype), ones = exponents & ~(exponents << 1);
  std::uint64_t sums = 0;
  const auto add_word = [&](std::size_t at, std::size_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, data.data() + at, bytes);
    sums |= (word & exponents) + ones;
  };
  const std::size_t whole = data.size() - data.size() % sizeof sums;
  for (std::size_t at = 0; at < whole; at += sizeof sums) add_word(at, sizeof sums);
  add_word(whole, data.size() - whole);
  return (sums & ~exponents) == 0;
}

/// Builds a boolean that is true if, for some output channel, all weights would be subnormal in f16 once multiplied by
/// `factor`, and so would lose precision. A channel of zeros loses nothing, and does not count. In a grouped transposed
/// convolution, each pair of an input channel and an output channel is tested separately.
inline Value has_vanishing_channel(Rewrite& rw, const Layer& layer, Value factor) {
  Dims others = all_dims(layer.weight.meta());
  std::erase_if(others, [&](std::int64_t d) { return d == layer.axis || (d == 0 && layer.groups > 1); });
  const Value largest = rw("aten.amax", {rw("aten.abs", {layer.weight}), others, true});
  const Value peaks = rw("aten.abs", {rw.mul(largest, factor)});
  const Value is_positive = rw("aten.gt.Scalar", {peaks, 0});
  const Value vanishes = rw("aten.bitwise_and.Tensor", {is_positive, rw("aten.lt.Scalar", {peaks, 0x1p-14})});
  return rw("aten.any.dim", {rw.flatten(vanishes), 0});
}

}  // namespace weft::inline v1::passes::detail
