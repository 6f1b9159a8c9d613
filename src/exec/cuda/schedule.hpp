// Chooses the tiling for a group of products, and assigns the tiles to a kernel's blocks. This file does not need CUDA.
#pragma once

#include <limits>
#include <numeric>
#include <optional>
#include <queue>

#include "exec/cuda/launch_time.hpp"

namespace weft::inline v1::detail::gpu {

/// Appends a member's tiles. `slots` counts the slots that split tiles have taken.
inline void cut_into_tiles(const Tile& member, const Tiling& tiling, std::int64_t item_size, std::vector<Tile>& tiles,
                           std::int32_t& slots) {
  const auto parts = static_cast<std::uint8_t>(tiling.parts_of(member.k));
  const auto add = [&](int row, int column) {
    for (std::uint8_t part = 0; part < parts; ++part) {
      const std::int32_t depth = part * tiling.depth;
      Tile& tile = tiles.emplace_back(tile_of(member, row, column, depth, tiling.shape, item_size));
      tile.k = part + 1 < parts ? tiling.depth : member.k - depth;
      tile.part = part;
      tile.parts = parts;
      tile.first_slot = slots;
    }
    if (parts > 1) slots += parts;
  };
  const auto [rows, columns] = tiling.cluster_shape();
  const int band = band_rows / rows * rows;
  for (int top = 0; top < member.m; top += band) {
    for (int column = 0; column < member.n; column += columns) {
      for (int row = top; row < std::min(top + band, member.m); row += rows) {
        add(row, column);
        // The partner may lie beyond the edge, and then only loads.
        if (tiling.cluster_size() > 1) add(row + rows - tiling.shape.rows, column + columns - tiling.shape.columns);
      }
    }
  }
}

/// Returns the time of a tile, relative to the other tiles of its launch. Warps beyond an edge are idle, but a third of
/// the time for each k is fixed.
inline double relative_time(const Tile& tile, const Tiling& tiling) {
  constexpr double fixed_depth = 64;
  const TileShape unit = tiling.unit();
  const auto units = [&](int m, int n) {
    return static_cast<double>(divide_up(m, unit.rows) * divide_up(n, unit.columns));
  };
  return (fixed_depth + tile.k) * (1 + 2 * units(tile.m, tile.n) / units(tiling.shape.rows, tiling.shape.columns));
}

struct Schedule {
  std::vector<Tile> tiles;
  std::int32_t slots = 0;
};

/// Returns the tiles for a launch of `min(blocks, tiles)` blocks, which must be whole clusters. Each tile goes to the
/// block that will be free first. The members with the largest k come first, so that short tiles are left to balance
/// the blocks at the end.
inline Schedule schedule(std::span<const Tile> members, const Tiling& tiling, Arithmetic arithmetic, int blocks) {
  std::vector<std::int32_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int32_t i) { return members[i].k; });
  Schedule made;
  std::vector<Tile>& tiles = made.tiles;
  for (const std::int32_t i : order) cut_into_tiles(members[i], tiling, bytes_of(arithmetic), tiles, made.slots);
  if (std::ssize(tiles) <= blocks) return made;
  using Block = std::pair<double, std::int32_t>;  // When the block will be free, and its last tile.
  std::priority_queue<Block, std::vector<Block>, std::greater<>> queue;
  for (std::int32_t i = 0; i < std::ssize(tiles); i += tiling.cluster_size()) {
    double start = 0;
    if (i >= blocks) {
      start = queue.top().first;
      for (int rank = 0; rank < tiling.cluster_size(); ++rank) tiles[queue.top().second + rank].next = i + rank;
      queue.pop();
    }
    queue.emplace(start + relative_time(tiles[i], tiling), i);
  }
  return made;
}

/// Returns the tiles for a launch of Hopper's with split k, which has a block for each tile. Empty tiles keep the parts
/// of a tile within one cluster.
inline std::vector<Tile> tiles_in_clusters(std::span<const Tile> members, const Tiling& tiling, Arithmetic arithmetic,
                                           int cluster_size) {
  std::vector<Tile> tiles;
  const auto fill_cluster = [&] { tiles.resize(round_up(std::ssize(tiles), cluster_size)); };
  for (const Tile& tile : schedule(members, tiling, arithmetic, std::numeric_limits<int>::max()).tiles) {
    if (tile.part == 0 && std::ssize(tiles) % cluster_size + tile.parts > cluster_size) fill_cluster();
    tiles.push_back(tile);
  }
  fill_cluster();
  return tiles;
}

/// Members that share a launch.
struct Batch {
  std::vector<Tile> members{};
  bool w_is_transposed = false;
  Tiling tiling{};
  /// The estimated time of the launch.
  double time = 0;
};

/// Divides the members into launches. All members share one launch, unless moving the suitable members to one of
/// Hopper's kernels saves more time than another launch costs. `forced`, if set, is used for each launch whose
/// members it supports. `favourite` is the kernel that most launches around these use.
inline std::vector<Batch> choose_kernels(std::vector<Tile> members, Arithmetic arithmetic, int multiprocessors,
                                         bool has_hopper, std::optional<Tiling> forced = std::nullopt,
                                         std::optional<KernelVariant> favourite = std::nullopt) {
  const auto best_for = [&](std::vector<Tile> some, bool on_hopper) {
    Batch batch{std::move(some)};
    if (batch.members.empty()) return batch;
    const std::vector<Form> forms = forms_of(batch.members, arithmetic);
    const bool is_forced = forced && is_hopper(forced->kind) == on_hopper && forced->supports(forms, arithmetic);
    batch.time = std::numeric_limits<double>::infinity();
    for (const Tiling& tiling :
         is_forced ? std::vector{*forced} : candidates_for(forms, arithmetic, multiprocessors, on_hopper)) {
      const double time = time_among_others(launch_time(forms, tiling, arithmetic, multiprocessors), tiling, favourite);
      if (time < batch.time) batch.tiling = tiling, batch.time = time;
    }
    return batch;
  };
  std::vector<Batch> batches;
  Batch portable = best_for(std::move(members), false);
  for (const bool w_is_transposed : {false, true}) {
    if (!has_hopper || (forced && !is_hopper(forced->kind))) break;
    std::vector<Tile> suitable, others;
    for (const Tile& member : portable.members)
      (suits_hopper(member, arithmetic, w_is_transposed) ? suitable : others).push_back(member);
    if (suitable.empty()) continue;
    Batch taken = best_for(std::move(suitable), true), rest = best_for(std::move(others), false);
    if (!forced && taken.time + rest.time >= portable.time) continue;
    taken.w_is_transposed = w_is_transposed;
    batches.push_back(std::move(taken));
    portable = std::move(rest);
  }
  if (!portable.members.empty()) batches.push_back(std::move(portable));
  return batches;
}

}  // namespace weft::inline v1::detail::gpu
