// The version of weft.
#pragma once

#include <string_view>

namespace weft::inline v1 {

/// The library's version, as major.minor.patch. The build reads the project's version from this line.
inline constexpr std::string_view version = "0.1.0";

}  // namespace weft::inline v1
