// A chain is a sequence of tasks that run tile by tile, so that what one task writes is still in the cache when the
// next task reads it. The rows of every task are divided into the same number of equal units, and a tile is a range of
// units. That is correct if each buffer that links two tasks also falls into that many equal parts, of which the tasks
// of a unit touch only their own.
#pragma once

#include <span>

#include "exec/schedule/task_graph.hpp"

namespace weft::inline v1::detail {

struct Chain {
  /// A buffer that only this chain uses. Each thread holds one tile of it, and the whole buffer never exists.
  struct Local {
    std::size_t memory;
    std::int64_t unit_bytes;
  };

  std::span<const std::size_t> tasks;
  std::int64_t units = 1, tiles = 1;
  std::vector<Local> locals{};
  /// The size of all the buffers that link the tasks.
  std::int64_t linked_bytes = 0;
  double nanoseconds = 0;

  /// Returns the first unit of a tile. The tiles do not depend on the number of threads, so results do not either.
  std::int64_t start_of(std::int64_t tile) const;
};

/// Handing less work than this to another thread gains nothing.
inline constexpr double min_shared_nanoseconds = 4000;

/// Divides `order` into chains whose tiles fit in a cache of this size. Without `links`, each task is a chain by
/// itself.
std::vector<Chain> form_chains(const TaskGraph& graph, const TaskOrder& order, std::int64_t cache_bytes, bool links);

}  // namespace weft::inline v1::detail
