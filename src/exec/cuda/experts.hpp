// Builds the programs for routed products and for expert layers.
#pragma once

#include "exec/cuda/gemm.hpp"
#include "weft/exec/cuda/experts.hpp"

namespace weft::inline v1::detail::gpu {

// `forced`, if set, is used for every product that it supports. It must neither split k nor pair blocks.
Status add_launches(Program& program, std::byte* scratch, const cuda::RoutedGemm& routed,
                    const cuda::GemmOptions& options, std::optional<Tiling> forced = std::nullopt);
Status add_launches(Program& program, std::byte* scratch, const cuda::ExpertLayer& layer,
                    const cuda::GemmOptions& options, std::optional<Tiling> forced = std::nullopt);

/// Returns a program of only a routed product or an expert layer.
template <class Operation>
Result<PlacedProgram> program_for(const Gpu& gpu, const Operation& operation, const cuda::GemmOptions& options,
                                  std::optional<Tiling> forced = std::nullopt) {
  return PlacedProgram::create(gpu, [=](Program& program, std::byte* scratch) {
    return add_launches(program, scratch, operation, options, forced);
  });
}

}  // namespace weft::inline v1::detail::gpu
