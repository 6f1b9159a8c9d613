// The interface between the host and the kernels that move rows to and from their groups. The host does not know the
// groups' sizes, so a kernel writes the tiles for the GEMM kernels that follow it.
#pragma once

#include "exec/cuda/tile.hpp"

namespace weft::inline v1::detail::gpu {

/// The routing kernel keeps three numbers for each group in shared memory.
inline constexpr int most_groups = 8192, routing_bytes_per_group = 3 * sizeof(std::int32_t);

/// Where the tiles of one launch go. Each of the launch's blocks gets at least one tile, which may be empty.
struct RoutedTiles {
  Tile* tiles = nullptr;
  TileShape shape{1, 1};
  /// The number of tiles side by side in each group, and the number of the launch's blocks.
  int across = 0, blocks = 0;
};

/// The routing kernel's table holds one member for each launch and group. A member has the rows of all groups.
struct Routing {
  int groups = 0, rows = 0, item_size = 0;
  /// If the rows are already in the order of their groups, the end of each group.
  const std::int32_t* ends = nullptr;
  /// Otherwise the group of each of a token's `choices`. The kernel sorts the choices into rows, and writes the token
  /// of each row to `sources`, and the row of each choice to `places`. Unused rows and wrong ids get -1.
  const void* ids = nullptr;
  bool has_wide_ids = false;
  int choices = 1;
  std::int32_t *sources = nullptr, *places = nullptr;
  std::int32_t* out_of_range = nullptr;
  int launch_count = 0;
  RoutedTiles launches[3] = {};
};

/// to[i] = Σ weights[i, j] * from[picks[i, j]], without the negative picks. Rows are contiguous.
struct RowMix {
  int rows = 0, columns = 0, addends = 1;
  const std::int32_t* picks = nullptr;
  /// The weights are floats, or have the dtype of the rows. If they are null, every weight is 1.
  const void* weights = nullptr;
  bool has_float_weights = false;
  cpu::Matrix<const void> from{};
  cpu::Matrix<void> to{};
};

}  // namespace weft::inline v1::detail::gpu
