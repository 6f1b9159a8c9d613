// Estimates how long chains take, and chooses their tiles and their kernels by those estimates.
#pragma once

#include "exec/cuda/chain.hpp"

namespace weft::inline v1::detail::gpu {

/// The most shared memory that a block of the chain kernel takes, which every GPU from Ampere on can give.
inline constexpr int most_chain_shared_bytes = 96 << 10;

/// How the warps of a block divide a product.
struct SquareShape {
  std::int64_t rows = 32, columns = 32, team = 1;
};

/// Returns the largest squares that keep all warps busy.
SquareShape squares_for(std::int64_t matrices, std::int64_t m, std::int64_t n, std::int64_t k);

/// Plans chains that do not depend on each other.
LevelPlan plan_level(std::span<const Chain* const> chains, const Gpu& gpu);

}  // namespace weft::inline v1::detail::gpu
