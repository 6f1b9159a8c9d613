// Chooses the kernel for a group of products, and assigns the tiles to the kernel's blocks. This file does not need
// CUDA. Before it is cut up, a whole product is stored as one oversized `Tile`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <queue>
#include <span>
#include <vector>

#include "exec/cuda/tile.hpp"

namespace weft::inline v1::detail::gpu {

constexpr std::int64_t bytes_of(Arithmetic arithmetic) { return arithmetic < Arithmetic::bf16 ? 4 : 2; }
constexpr std::int64_t divide_up(std::int64_t count, std::int64_t part) { return (count + part - 1) / part; }

/// Whether Hopper's copy engine (TMA) can read the matrix of halves. The rows must be contiguous and aligned.
inline bool has_mappable_rows(const cpu::Matrix<const void>& matrix) {
  constexpr std::int64_t most_halves = std::int64_t{1} << 39;
  return has_aligned_rows(matrix, 2) && matrix.row_stride > 0 && matrix.row_stride < most_halves;
}

inline cpu::Matrix<const void> transposed(const cpu::Matrix<const void>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// Whether Hopper's kernel can compute the member, which must be a product of halves.
inline bool suits_hopper(const Tile& member, bool w_is_transposed) {
  return member.k > 0 && has_mappable_rows(member.a) &&
         has_mappable_rows(w_is_transposed ? transposed(member.w) : member.w);
}

/// The kinds of tile that work on every GPU and for any member.
inline constexpr std::array portable_kinds{TileKind::small, TileKind::large, TileKind::dot};

/// Times in nanoseconds on an H200, fitted to `weft_cuda_bench --tiles`. Only their ratios matter.
struct TileCosts {
  /// A multiprocessor's fixed time for a whole tile, and its time for each step of k, when other tiles hide the
  /// latency.
  double busy, busy_per_depth;
  /// The fixed time and the time for each step of k, when the tile has the multiprocessor to itself.
  double alone, alone_per_depth;
};

constexpr TileCosts costs_of(TileKind kind, Arithmetic arithmetic) {
  if (kind == TileKind::hopper) return {1500, 11, 2300, 11};  // This kernel takes only halves.
  constexpr TileCosts floats[] = {{500, 0.6, 1200, 0.6}, {600, 25, 1500, 32}, {3000, 94, 5000, 135}};
  constexpr TileCosts tf32[] = {floats[0], {600, 17, 1500, 19}, {3000, 38, 4000, 40}};
  constexpr TileCosts halves[] = {{500, 0.4, 1200, 0.4}, {350, 5.4, 900, 6}, {1200, 18, 2000, 19}};
  const TileCosts* const row = arithmetic == Arithmetic::f32 ? floats : arithmetic == Arithmetic::tf32 ? tf32 : halves;
  return row[static_cast<int>(kind)];
}

/// Returns the cost of an m × n tile at an edge, as a fraction of the cost of a whole tile. Warps beyond the edge are
/// idle, but a third of the cost is fixed.
inline double share_of_tile(TileKind kind, std::int64_t m, std::int64_t n) {
  const auto [rows, columns] = shape_of(kind);
  // The small kernel skips unused rows 16 at a time. In the other kernels, a square of `box_side` rows and columns
  // costs the same however few of its rows are used.
  const auto parts = [&](std::int64_t high, std::int64_t wide) {
    return static_cast<double>(divide_up(high, kind == TileKind::small ? 16 : box_side) * divide_up(wide, box_side));
  };
  return (1 + 2 * parts(m, n) / parts(rows, columns)) / 3;
}

inline double busy_time(TileKind kind, Arithmetic arithmetic, std::int64_t m, std::int64_t n, std::int64_t k) {
  const TileCosts costs = costs_of(kind, arithmetic);
  return (costs.busy + costs.busy_per_depth * static_cast<double>(k)) * share_of_tile(kind, m, n);
}

struct Load {
  /// The number of tiles, the sum of their busy times, and the longest time that any tile takes when it runs alone.
  double count = 0, busy = 0, longest = 0;
};

/// Computes the load of the members' tiles, without creating the tiles.
inline Load load_of(std::span<const Tile> members, TileKind kind, Arithmetic arithmetic) {
  const auto [rows, columns] = shape_of(kind);
  const TileCosts costs = costs_of(kind, arithmetic);
  Load load;
  for (const Tile& member : members) {
    for (const auto& [m, high] : {std::pair{rows, member.m / rows}, {member.m % rows, member.m % rows > 0}}) {
      for (const auto& [n, wide] :
           {std::pair{columns, member.n / columns}, {member.n % columns, member.n % columns > 0}}) {
        if (high == 0 || wide == 0) continue;
        load.count += static_cast<double>(high) * wide;
        load.busy += static_cast<double>(high) * wide * busy_time(kind, arithmetic, m, n, member.k);
      }
    }
    // Only in Hopper's kernel does a narrower tile finish sooner.
    const double share = kind == TileKind::hopper ? share_of_tile(kind, rows, std::min(member.n, columns)) : 1;
    load.longest = std::max(load.longest, costs.alone + costs.alone_per_depth * member.k * share);
  }
  return load;
}

/// Estimates the time of one launch that computes all the members, in nanoseconds.
inline double estimated_time(std::span<const Tile> members, TileKind kind, Arithmetic arithmetic, int multiprocessors) {
  const TileCosts costs = costs_of(kind, arithmetic);
  const auto [count, busy, longest] = load_of(members, kind, arithmetic);
  if (count == 0) return 0;
  return std::max(longest, costs.alone - costs.busy + std::ceil(count / multiprocessors) * busy / count);
}

/// Appends a member's tiles, ordered so that tiles that run at the same time share their operands in the cache.
inline void cut_into_tiles(const Tile& member, TileShape shape, std::int64_t item_size, std::vector<Tile>& tiles) {
  constexpr std::int64_t band = 1024;
  const auto move = [&]<class T>(cpu::Matrix<T>& matrix, std::int64_t row, std::int64_t column) {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    if (matrix.data)
      matrix.data =
          static_cast<Byte*>(matrix.data) + (row * matrix.row_stride + column * matrix.column_stride) * item_size;
  };
  for (std::int64_t top = 0; top < member.m; top += band) {
    for (std::int64_t column = 0; column < member.n; column += shape.columns) {
      for (std::int64_t row = top; row < std::min<std::int64_t>(top + band, member.m); row += shape.rows) {
        Tile& tile = tiles.emplace_back(member);
        tile.row = static_cast<std::int32_t>(row);
        tile.column = static_cast<std::int32_t>(column);
        tile.m = std::min(shape.rows, member.m - tile.row);
        tile.n = std::min(shape.columns, member.n - tile.column);
        move(tile.a, row, 0);
        move(tile.w, column, 0);
        move(tile.bias, row, column);
        move(tile.c, row, column);
      }
    }
  }
}

/// Returns the tiles for a launch of `min(blocks, tiles)` blocks. Each tile goes to the block that will be free first.
/// The members with the largest k come first, so that short tiles are left to balance the blocks at the end.
inline std::vector<Tile> schedule(std::span<const Tile> members, TileKind kind, Arithmetic arithmetic, int blocks) {
  std::vector<std::int32_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int32_t i) { return members[i].k; });
  std::vector<Tile> tiles;
  for (const std::int32_t i : order) {
    Tile member = members[i];
    member.member = i;
    cut_into_tiles(member, shape_of(kind), bytes_of(arithmetic), tiles);
  }
  using Block = std::pair<double, std::int32_t>;  // When the block will be free, and its last tile.
  std::priority_queue<Block, std::vector<Block>, std::greater<>> queue;
  for (std::int32_t i = 0; i < std::ssize(tiles); ++i) {
    double start = 0;
    if (i >= blocks) {
      start = queue.top().first;
      tiles[queue.top().second].next = i;
      queue.pop();
    }
    queue.emplace(start + busy_time(kind, arithmetic, tiles[i].m, tiles[i].n, tiles[i].k), i);
  }
  return tiles;
}

/// Members that share a launch.
struct Batch {
  TileKind kind = TileKind::small;
  bool w_is_transposed = false;
  std::vector<Tile> members{};
};

/// Divides the members into launches. All members share one launch, unless moving the suitable members to Hopper's
/// kernel saves more time than another launch costs. `forced`, if set, is used for every member that it supports.
inline std::vector<Batch> choose_kernels(std::vector<Tile> members, Arithmetic arithmetic, int multiprocessors,
                                         bool can_use_hopper, std::optional<TileKind> forced = std::nullopt) {
  constexpr double launch_time = 1500;
  const auto time_of = [&](std::span<const Tile> some, TileKind kind) {
    return some.empty() ? 0 : launch_time + estimated_time(some, kind, arithmetic, multiprocessors);
  };
  const auto best_for = [&](std::span<const Tile> some) {
    if (forced) return forced == TileKind::hopper ? TileKind::small : *forced;
    return std::ranges::min(portable_kinds, {}, [&](TileKind kind) { return time_of(some, kind); });
  };
  std::vector<Batch> batches;
  for (const bool w_is_transposed : {false, true}) {
    if (!can_use_hopper) break;
    std::vector<Tile> taken, rest;
    for (const Tile& member : members) (suits_hopper(member, w_is_transposed) ? taken : rest).push_back(member);
    const double split_time = time_of(taken, TileKind::hopper) + time_of(rest, best_for(rest));
    if (forced ? forced != TileKind::hopper : split_time >= time_of(members, best_for(members))) continue;
    if (!taken.empty()) batches.push_back({TileKind::hopper, w_is_transposed, std::move(taken)});
    members = std::move(rest);
  }
  if (!members.empty()) batches.push_back({best_for(members), false, std::move(members)});
  return batches;
}

}  // namespace weft::inline v1::detail::gpu
