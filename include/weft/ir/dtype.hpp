#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/detail/support/format.hpp"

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

namespace detail {

struct DTypeRow {
  std::string_view name;
  std::uint32_t bits;
};

inline constexpr std::array<DTypeRow, 21> dtype_rows = {{
    {"bool", 8},  {"u8", 8},     {"i8", 8},       {"i16", 16},   {"i32", 32},       {"i64", 64},       {"f16", 16},
    {"bf16", 16}, {"f32", 32},   {"f64", 64},     {"u16", 16},   {"u32", 32},       {"u64", 64},       {"c32", 32},
    {"c64", 64},  {"c128", 128}, {"f8e4m3fn", 8}, {"f8e5m2", 8}, {"f8e4m3fnuz", 8}, {"f8e5m2fnuz", 8}, {"f8e8m0fnu", 8},
}};

inline constexpr std::uint32_t custom_dtype_flag = 1U << 31;

}  // namespace detail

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

inline std::string to_string(DType dtype) {
  if (is_custom(dtype)) return fmt::format("custom<{}, {}>", custom_id(dtype), bit_width(dtype));
  return std::string(detail::dtype_rows[static_cast<std::size_t>(dtype)].name);
}

namespace detail {

/// Of those that weft only carries, any may.
constexpr bool may_have_gradient(DType dtype) { return dtype >= DType::f16; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < dtype_rows.size(); ++i) {
    if (dtype_rows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace detail
}  // namespace weft::inline v1
