// The C++ type in which the elements of each dtype are stored.
#pragma once

#include <Eigen/Core>

#include <cstdint>

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

/// Calls `body` with a value of the type in which a computable dtype is stored.
template <class Bool = std::uint8_t, class F>
auto with_stored_type(DType dtype, const F& body) {
  switch (dtype) {
    case DType::boolean: return body(Bool{});
    case DType::u8: return body(std::uint8_t{});
    case DType::i8: return body(std::int8_t{});
    case DType::i16: return body(std::int16_t{});
    case DType::i32: return body(std::int32_t{});
    case DType::i64: return body(std::int64_t{});
    case DType::f16: return body(Eigen::half{});
    case DType::bf16: return body(Eigen::bfloat16{});
    case DType::f32: return body(float{});
    default: return body(double{});
  }
}

}  // namespace weft::inline v1::detail
