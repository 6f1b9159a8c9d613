// The name and the width of each built-in dtype.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weft::inline v1::detail {

struct DTypeRow {
  std::string_view name;
  std::uint32_t bits;
};

/// One row for each enumerator of `DType`, in order.
inline constexpr std::array<DTypeRow, 21> dtype_rows = {{
    {"bool", 8},  {"u8", 8},     {"i8", 8},       {"i16", 16},   {"i32", 32},       {"i64", 64},       {"f16", 16},
    {"bf16", 16}, {"f32", 32},   {"f64", 64},     {"u16", 16},   {"u32", 32},       {"u64", 64},       {"c32", 32},
    {"c64", 64},  {"c128", 128}, {"f8e4m3fn", 8}, {"f8e5m2", 8}, {"f8e4m3fnuz", 8}, {"f8e5m2fnuz", 8}, {"f8e8m0fnu", 8},
}};

/// The bit that is set in the code of every custom dtype.
inline constexpr std::uint32_t custom_dtype_flag = 1U << 31;

}  // namespace weft::inline v1::detail
