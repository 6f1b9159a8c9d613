// cuBLASLt, which is loaded when a group first wants it: it is large, and most groups do not.
#pragma once

#include <optional>
#include <span>

#include "exec/cuda/program.hpp"

namespace weft::inline v1::detail::gpu {

/// Computes a series without its activations. Nothing if the library is missing, or has no kernel for the series.
std::optional<Program::Call> cublas_call(std::span<const Tile> series, Arithmetic arithmetic, const Gpu& gpu);

}  // namespace weft::inline v1::detail::gpu
