// Builds the programs for routed products and for expert layers.
#pragma once

#include "exec/cuda/gemm.hpp"
#include "weft/exec/cuda/experts.hpp"

namespace weft::inline v1::detail::gpu {

// `forced`, if set, is used for every product that it supports. It must neither split k nor pair blocks.
Result<PlacedProgram> program_for(const Gpu& gpu, const cuda::RoutedGemm& routed, const cuda::GemmOptions& options,
                                  std::optional<Tiling> forced = std::nullopt);
Result<PlacedProgram> program_for(const Gpu& gpu, const cuda::ExpertLayer& layer, const cuda::GemmOptions& options,
                                  std::optional<Tiling> forced = std::nullopt);

}  // namespace weft::inline v1::detail::gpu
