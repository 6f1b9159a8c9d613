#pragma once

#include "weft/detail/support/format.hpp"
#include "weft/ir/dtype.hpp"

namespace weft::inline v1 {

WEFT_INLINE std::string to_string(DType dtype) {
  if (is_custom(dtype)) return fmt::format("custom<{}, {}>", custom_id(dtype), bit_width(dtype));
  return std::string(detail::dtype_rows[static_cast<std::size_t>(dtype)].name);
}

}  // namespace weft::inline v1
