// Whether folded numbers have survived being rounded to their dtype.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "weft/ir/dtype.hpp"
#include "weft/support/bytes.hpp"

namespace weft::inline v1::detail {

/// Calls `visit` with eight bytes at a time. The last are padded with zeros.
template <class F>
void for_each_word(const Bytes& data, const F& visit) {
  std::uint64_t word = 0;
  const std::size_t whole = data.size() - data.size() % sizeof word;
  for (std::size_t at = 0; at < whole; at += sizeof word) {
    std::memcpy(&word, data.data() + at, sizeof word);
    visit(word);
  }
  word = 0;
  std::memcpy(&word, data.data() + whole, data.size() - whole);
  visit(word);
}

/// The exponent bits of each number of a floating dtype in eight bytes.
constexpr std::uint64_t exponent_bits(DType dtype) {
  if (dtype == DType::f16) return 0x7c00'7c00'7c00'7c00;
  if (dtype == DType::bf16) return 0x7f80'7f80'7f80'7f80;
  return dtype == DType::f32 ? 0x7f80'0000'7f80'0000 : 0x7ff0'0000'0000'0000;
}

/// Adding one to an exponent carries into the sign only if it is all ones.
inline bool all_finite(const Bytes& data, DType dtype) {
  const std::uint64_t exponents = exponent_bits(dtype), ones = exponents & ~(exponents << 1);
  std::uint64_t sums = 0;
  for_each_word(data, [&](std::uint64_t word) { sums |= (word & exponents) + ones; });
  return (sums & ~exponents) == 0;
}

/// Whether all are zero or subnormal, and so have lost their precision.
inline bool all_vanished(const Bytes& data, DType dtype) {
  std::uint64_t seen = 0;
  for_each_word(data, [&](std::uint64_t word) { seen |= word; });
  return (seen & exponent_bits(dtype)) == 0;
}

}  // namespace weft::inline v1::detail
