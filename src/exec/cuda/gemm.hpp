// Adds a group of products to a `Program`.
#pragma once

#include <optional>

#include "exec/cuda/program.hpp"
#include "exec/cuda/tiling.hpp"
#include "weft/exec/cuda/gemm.hpp"

namespace weft::inline v1::detail::gpu {

Result<Arithmetic> arithmetic_of(const cuda::GemmOptions& options);

/// Returns the tilings whose estimated time for the group is at most `margin` times the best estimate.
Result<std::vector<Tiling>> promising_tilings(const Gpu& gpu, std::span<const cuda::Gemm> group,
                                              const cuda::GemmOptions& options, double margin);

/// Appends the launches for a group. `forced`, if set, is used for all the members that its kernel supports.
Status add_gemms(Program& program, std::span<const cuda::Gemm> group, const cuda::GemmOptions& options,
                 std::optional<Tiling> forced = std::nullopt);

}  // namespace weft::inline v1::detail::gpu
