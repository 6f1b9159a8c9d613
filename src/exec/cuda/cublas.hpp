// Calls of cuBLASLt. The library is loaded only when a group first needs it, because it is large and most groups do not
// need it.
#pragma once

#include <optional>
#include <span>

#include "exec/cuda/program.hpp"

namespace weft::inline v1::detail::gpu {

/// Returns a call that computes a series (see `leading_series`) without its activations. Returns nothing if the library
/// is missing or has no kernel for the series.
std::optional<Program::Call> cublas_call(std::span<const Tile> series, Arithmetic arithmetic, const Gpu& gpu);

}  // namespace weft::inline v1::detail::gpu
