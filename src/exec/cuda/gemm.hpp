// Adds a group of products to a `Program`.
#pragma once

#include <optional>

#include "exec/cuda/program.hpp"
#include "weft/exec/cuda/gemm.hpp"

namespace weft::inline v1::detail::gpu {

Result<Arithmetic> arithmetic_of(const cuda::GemmOptions& options);

/// Appends the launches for a group. Tests and benchmarks may set `forced` to use one kind of tile for all the members
/// that the kind supports.
Status add_gemms(Program& program, std::span<const cuda::Gemm> group, const cuda::GemmOptions& options,
                 std::optional<TileKind> forced = std::nullopt);

}  // namespace weft::inline v1::detail::gpu
