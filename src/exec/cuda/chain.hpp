// A chain as the host builds it.
#pragma once

#include "exec/cuda/loops.hpp"

namespace weft::inline v1::detail::gpu {

/// A direction in which a chain can be cut. It is one dimension of each loop, whose size is a multiple of `parts`.
/// Whatever a loop passes to another stays within its part.
struct ChainAxis {
  std::int64_t parts;
  /// For each loop of the chain, the dimension.
  std::vector<std::int64_t> dims;
};

struct Chain {
  /// In the order in which they run.
  std::vector<const Loop*> loops{};
  std::vector<ChainAxis> axes{};

  /// Returns the chain of one loop, whose axes are the longest dimensions that the loop does not combine.
  static Chain of(const Loop& loop) {
    Chain chain{{&loop}};
    for (std::int64_t d = 0; d < loop.rank - loop.combined; ++d) {
      if (loop.result().sizes[d] > 1) chain.axes.push_back({loop.result().sizes[d], {d}});
    }
    while (chain.axes.size() > most_chain_axes)
      chain.axes.erase(std::ranges::min_element(chain.axes, {}, &ChainAxis::parts));
    return chain;
  }

  bool has_products() const { return std::ranges::any_of(loops, &Loop::is_product); }
  bool is_lone_product() const { return loops.size() == 1 && loops[0]->is_product(); }
};

/// For each axis of a chain, the number of parts in a tile.
using TileSizes = std::array<std::int64_t, most_chain_axes>;

struct TiledChain {
  const Chain* chain;
  TileSizes tile{};
  /// The estimated time of one tile.
  double tile_time = 0;
};

/// How the work of one level is launched.
struct LevelPlan {
  /// The products that go to the GEMM kernels, and the loops that have their own launches.
  std::vector<const Loop*> products{}, others{};
  /// These share one launch of the chain kernel.
  std::vector<TiledChain> chains{};

  /// An estimate in nanoseconds.
  double time = 0;
};

}  // namespace weft::inline v1::detail::gpu
