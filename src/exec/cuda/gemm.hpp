#pragma once

#include <optional>

#include "exec/cuda/program.hpp"
#include "weft/exec/cuda/gemm.hpp"

namespace weft::inline v1::detail::gpu {

Result<Arithmetic> arithmetic_of(const cuda::GemmOptions& options);

/// Appends the group's launch. Tests and benchmarks may force a kind of tile on all members that it can take.
Status add_gemms(Program& program, std::span<const cuda::Gemm> group, const cuda::GemmOptions& options,
                 std::optional<TileKind> forced = std::nullopt);

}  // namespace weft::inline v1::detail::gpu
