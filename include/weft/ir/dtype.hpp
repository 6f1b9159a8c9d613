#pragma once

#include <cstdint>
#include <string>

#include "weft/detail/config.hpp"
#include "weft/detail/ir/dtype_table.hpp"

namespace weft::inline v1 {

enum class DType : std::uint32_t {
  // weft computes with these. Their order is that of type promotion.
  boolean,
  u8,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64,
  // These, like any `custom_dtype`, are carried but never computed with.
  u16,
  u32,
  u64,
  c32,
  c64,
  c128,
  f8e4m3fn,
  f8e5m2,
  f8e4m3fnuz,
  f8e5m2fnuz,
  f8e8m0fnu,
};

/// A dtype that weft does not know, such as packed int4. `bits` is the width of an element, or 0 if unknown.
constexpr DType custom_dtype(std::uint16_t id, std::uint8_t bits) {
  return static_cast<DType>(detail::custom_dtype_flag | std::uint32_t{id} << 8 | bits);
}

constexpr bool is_custom(DType dtype) { return (static_cast<std::uint32_t>(dtype) & detail::custom_dtype_flag) != 0; }
constexpr std::uint16_t custom_id(DType dtype) {
  return static_cast<std::uint16_t>(static_cast<std::uint32_t>(dtype) >> 8);
}

constexpr bool is_computable(DType dtype) { return dtype <= DType::f64; }
constexpr bool is_floating(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }

constexpr std::uint32_t bit_width(DType dtype) {
  const auto code = static_cast<std::uint32_t>(dtype);
  return is_custom(dtype) ? code & 0xffU : detail::dtype_rows[code].bits;
}

/// Whole bytes in an element: 0 for one that is packed or of unknown width.
constexpr std::int64_t item_size(DType dtype) { return bit_width(dtype) / 8; }

/// ATen's promotion of two computable dtypes.
constexpr DType promote(DType a, DType b) {
  const DType low = a < b ? a : b, high = a < b ? b : a;
  if (low == DType::u8 && high == DType::i8) return DType::i16;
  if (low == DType::f16 && high == DType::bf16) return DType::f32;
  return high;
}

std::string to_string(DType dtype);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/dtype_impl.hpp"
#endif
