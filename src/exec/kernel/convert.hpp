// Casts between the types of elements.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

namespace weft::inline v1::detail {

/// A cast that, unlike a plain cast, is defined for a float that is out of range. In that case the result matches
/// ATen's on x86.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Whole = std::conditional_t<std::is_signed_v<To> && sizeof(To) <= 4, std::int32_t, std::int64_t>;
    constexpr Whole least = std::numeric_limits<Whole>::min();
    constexpr auto bound = static_cast<From>(least);
    return static_cast<To>(value >= bound && value < -bound ? static_cast<Whole>(value) : least);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace weft::inline v1::detail
