// Includes the smallest part of {fmt} that declares `fmt::format`.
#pragma once

#include <fmt/core.h>

// Before {fmt} 11, `fmt::format` is in <fmt/core.h>, which is far smaller than <fmt/format.h>.
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif
