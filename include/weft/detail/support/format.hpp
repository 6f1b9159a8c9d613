#pragma once

#include <fmt/core.h>

// Before fmt 11, the far smaller header above has `fmt::format`.
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif
