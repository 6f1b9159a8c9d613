// The element types of tensors, with their widths and ATen's rules of promotion.
#pragma once

#include <cstdint>
#include <string>

#include "weft/detail/config.hpp"
#include "weft/detail/ir/dtype_table.hpp"

namespace weft::inline v1 {

/// The type of a tensor's elements.
///
/// weft computes with the dtypes from `boolean` to `f64`, which are listed in the order of type promotion. A tensor of
/// a later dtype, or of a `custom_dtype`, can be viewed, copied and saved, but weft never computes with it.
enum class DType : std::uint32_t {
  boolean,  ///< `torch.bool`, which takes one byte.
  u8,       ///< `torch.uint8`
  i8,       ///< `torch.int8`
  i16,      ///< `torch.int16`
  i32,      ///< `torch.int32`
  i64,      ///< `torch.int64`
  f16,      ///< `torch.float16`
  bf16,     ///< `torch.bfloat16`
  f32,      ///< `torch.float32`
  f64,      ///< `torch.float64`

  u16,         ///< `torch.uint16`
  u32,         ///< `torch.uint32`
  u64,         ///< `torch.uint64`
  c32,         ///< `torch.complex32`
  c64,         ///< `torch.complex64`
  c128,        ///< `torch.complex128`
  f8e4m3fn,    ///< `torch.float8_e4m3fn`
  f8e5m2,      ///< `torch.float8_e5m2`
  f8e4m3fnuz,  ///< `torch.float8_e4m3fnuz`
  f8e5m2fnuz,  ///< `torch.float8_e5m2fnuz`
  f8e8m0fnu,   ///< `torch.float8_e8m0fnu`
};

/// Makes a dtype that weft does not know, such as packed int4. The caller chooses `id` to tell such dtypes apart.
/// `bits` is the width of an element, or 0 if the width is unknown.
constexpr DType custom_dtype(std::uint16_t id, std::uint8_t bits) {
  return static_cast<DType>(detail::custom_dtype_flag | std::uint32_t{id} << 8 | bits);
}

/// Whether the dtype was made by `custom_dtype`.
constexpr bool is_custom(DType dtype) { return (static_cast<std::uint32_t>(dtype) & detail::custom_dtype_flag) != 0; }

/// Returns the `id` that was given to `custom_dtype`. The dtype must be custom.
constexpr std::uint16_t custom_id(DType dtype) {
  return static_cast<std::uint16_t>(static_cast<std::uint32_t>(dtype) >> 8);
}

/// Whether weft can compute with the dtype.
constexpr bool is_computable(DType dtype) { return dtype <= DType::f64; }

/// Whether the dtype is `f16`, `bf16`, `f32` or `f64`. The 8-bit floats and the complex dtypes do not count.
constexpr bool is_floating(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }

/// Returns the number of bits in an element, or 0 for a custom dtype of unknown width.
constexpr std::uint32_t bit_width(DType dtype) {
  const auto code = static_cast<std::uint32_t>(dtype);
  return is_custom(dtype) ? code & 0xffU : detail::dtype_rows[code].bits;
}

/// Returns the number of whole bytes in an element, which is 0 if the width is unknown or less than a byte.
constexpr std::int64_t item_size(DType dtype) { return bit_width(dtype) / 8; }

/// Returns the dtype to which ATen promotes `a` and `b`. Both dtypes must be computable.
constexpr DType promote(DType a, DType b) {
  const DType low = a < b ? a : b, high = a < b ? b : a;
  if (low == DType::u8 && high == DType::i8) return DType::i16;
  if (low == DType::f16 && high == DType::bf16) return DType::f32;
  return high;
}

/// Returns the dtype's name in the text form, such as `f32`, `bool` or `custom<7, 4>`.
std::string to_string(DType dtype);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/dtype_impl.hpp"
#endif
