// Estimates how long a launch of a GEMM kernel takes. This file does not need CUDA.
#pragma once

#include <cmath>

#include "exec/cuda/tiling.hpp"

namespace weft::inline v1::detail::gpu {

/// What tiles have to do, summed over the tiles.
struct TileWork {
  /// The number of tiles, and of those that work with others, as parts of a split tile, as a pair, or in teams of
  /// warps.
  double tiles = 0, joint_tiles = 0;
  /// The sum of k, and the same again for only the tiles whose loads are slowed by a lack of alignment.
  double depth = 0, unaligned_depth = 0;
  /// Multiplications, with those of padding, in units of 64 × 64.
  double products = 0;
  /// Thousands of elements, and again those that a lack of alignment slows.
  double loaded = 0, unaligned_loaded = 0, stored = 0, unaligned_stored = 0;
  /// The number of partial sums that make up a result, for the parts of split tiles and for tiles with teams.
  double addends = 0;
  /// The size of all operands and results, and the largest k of a tile.
  double bytes = 0, deepest = 0;
};

/// Returns how much loads of this alignment are slowed, from 0 to 1. The copy engine is fastest with whole cache lines.
constexpr double unaligned_share(TileKind kind, Arithmetic arithmetic, int alignment) {
  if (is_hopper(kind)) return alignment >= box_row_bytes ? 0 : alignment >= 32 ? 0.6 : 1;
  if (alignment >= 16) return 0;
  return kind != TileKind::dot && bytes_of(arithmetic) == 2 && alignment > 2 ? 2.0 / alignment : 1;
}

/// Computes the work without creating the tiles.
inline TileWork work_of(std::span<const Form> forms, const Tiling& tiling, Arithmetic arithmetic) {
  const TileShape shape = tiling.shape, unit = tiling.unit(), cluster = tiling.cluster_shape();
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  // At an edge, both blocks of a pair take as long as the one with the larger tile.
  const auto padded = [&](std::int64_t size, int side, int both, int multiple) {
    return real(
        both / side *
        (size / both * round_up(side, multiple) + round_up(std::min<std::int64_t>(size % both, side), multiple)));
  };
  const int team = tiling.team_size();
  const bool loads_elements = tiling.kind == TileKind::direct && !std::ranges::all_of(forms, &Form::is_in_chunks);
  TileWork work;
  for (const Form& form : forms) {
    const double count = real(form.count), m = real(form.m), n = real(form.n), k = real(form.k);
    const double high = real(divide_up(form.m, cluster.rows)), wide = real(divide_up(form.n, cluster.columns));
    const double places = count * high * wide * tiling.cluster_size(), parts = real(tiling.parts_of(form.k));
    const double depth = real(round_up(form.k, 16)), loaded = count * (m * wide + n * high) * depth / 1000;
    const double stored = count * m * n / 1000,
                 unaligned = loads_elements ? 1 : unaligned_share(tiling.kind, arithmetic, form.load_alignment);
    work.tiles += places * parts;
    if (parts > 1 || tiling.cluster_size() > 1 || (tiling.kind == TileKind::direct && team > 1))
      work.joint_tiles += places * parts;
    // A member of a team takes only a share of k, and so is charged for each round of loads. Loads of single elements
    // overlap more.
    const std::int64_t chunk = unaligned > 0 ? 1 : 16 / bytes_of(arithmetic);
    const std::int64_t loaded_at_once = tiling.kind == TileKind::dot ? chunk : std::max<std::int64_t>(4 * chunk, 16);
    const double serial = team > 0 ? real(divide_up(form.k, loaded_at_once * team) * (unaligned > 0 ? 16 : 64)) : depth;
    work.depth += places * serial;
    work.unaligned_depth += unaligned * places * serial;
    work.products += count * padded(form.m, shape.rows, cluster.rows, unit.rows) *
                     padded(form.n, shape.columns, cluster.columns, unit.columns) * depth / 4096;
    work.loaded += loaded;
    work.unaligned_loaded += unaligned * loaded;
    work.stored += stored * parts;
    if (form.store_alignment < 16) work.unaligned_stored += stored;
    if (parts > 1) work.addends += places * parts * parts;
    work.addends += places * team;
    work.bytes += count * ((m + n) * k + m * n) * real(bytes_of(arithmetic));
    work.deepest = std::max(work.deepest, parts > 1 ? tiling.depth : serial);
  }
  return work;
}

/// The nanoseconds that a kernel takes for each unit of `TileWork`.
struct KernelCosts {
  double launch;
  /// The time for which tiles keep a multiprocessor's arithmetic busy.
  double tile, product, stored, unaligned_stored, joint_tile;
  /// The time for which tiles keep a multiprocessor's loads busy.
  double loaded, unaligned_loaded, depth;
  /// The time of a tile that has the multiprocessor to itself.
  double lone_tile, lone_depth, lone_unaligned_depth, lone_stored, lone_joint_tile, lone_addend;
};

inline const KernelCosts& costs_of(TileKind kind, Arithmetic arithmetic) {
  // `weft_cuda_fit` prints this table. The rows for f32 were fitted on an H200, and the others on an H100, except that
  // the rows of `direct` are only estimates. f16 takes the rows of bf16, and a zero stands for work that the kernel
  // never has.
  // clang-format off
  static constexpr KernelCosts table[3][7] = {
      {  // f32
          {1348, 604.4, 72.96, 4.72, 0.09834, 0, 9.854, 194.7, 3.47, 1017, 5.48, 13.02, 709.7, 0, 6.063},
          {2288, 438.7, 26.39, 0.06354, 218.7, 1753, 104.3, 52.76, 3.955, 113.2, 36.75, 5.495, 202.6, 0.07846, 102.8},
          {1251, 903, 14.96, 47.92, 158.6, 0, 0.05203, 221, 78.15, 2144, 156.6, 49.16, 185.9, 0, 0},
      },
      {  // tf32
          {1412, 469.4, 113.7, 0.05, 4.559, 0, 36.85, 194.3, 3.525, 1188, 4.354, 10.72, 621, 0, 5.553},
          {1838, 259.8, 14.05, 112.7, 212.8, 2825, 114.6, 0.349, 6.79, 1167, 27.02, 18, 80.7, 2.065, 183.8},
          {1658, 1368, 10.53, 9.386, 203.2, 0, 16.01, 13.79, 37.8, 1666, 29.42, 18.19, 272.2, 0, 0},
          {1800, 700, 14, 40, 120, 100, 50, 120, 1, 1200, 14, 30, 40, 400, 20},
          {1802, 802.2, 3.926, 138.5, 297.4, 2208, 47.61, 0.05, 1.31, 2293, 0.1346, 0.05, 38.32, 0.1018, 440.3},
          {2203, 1755, 3.842, 117.7, 222.8, 0, 42.06, 3.779, 4.571, 412, 0.05777, 3.543, 228.8, 0, 0},
          {3087, 1894, 2.932, 0.05, 288.7, 0.1061, 57.79, 0.05478, 3.676, 997.6, 0.6615, 0.05, 160.4, 0.05, 0},
      },
      {  // bf16
          {1535, 755.8, 73.8, 30.23, 0.05, 0, 28.93, 122.7, 3.562, 940.2, 6.428, 8.406, 1424, 0, 6.048},
          {1490, 544.2, 5.553, 6.521, 143.9, 1525, 21.24, 83.71, 2.642, 1364, 11.37, 21.91, 0.05007, 4.906, 320},
          {1677, 1191, 4.221, 22.16, 125.4, 0, 19.37, 120.1, 7.909, 1798, 16.07, 26.29, 28.08, 0, 0},
          {1800, 700, 7, 20, 120, 100, 25, 120, 1, 1200, 14, 30, 40, 400, 20},
          {1569, 593.8, 2.264, 117.8, 134.5, 1906, 22.95, 8.925, 0.3413, 1953, 0.6661, 0.05, 45.12, 130.7, 336.9},
          {2170, 1759, 1.604, 1.035, 128.7, 0, 29.83, 0.05, 2.365, 1131, 0.05, 0.05, 293.1, 0, 0},
          {3200, 1523, 1.1, 58.62, 88.03, 0.05, 30.83, 6.484, 1.653, 1580, 0.9473, 0.05, 0.05, 0.05, 0},
      },
  };
  // clang-format on
  return table[static_cast<int>(std::min(arithmetic, Arithmetic::bf16))][static_cast<int>(kind)];
}

/// Combines the times of things that overlap. The result is the longest time, or somewhat more if others come near it.
inline double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

/// The time for which the tiles occupy multiprocessors, if other tiles hide all latency.
inline double busy_time(const TileWork& work, const KernelCosts& costs) {
  return overlapped(
      costs.tile * work.tiles + costs.product * work.products + costs.stored * work.stored +
          costs.unaligned_stored * work.unaligned_stored + costs.joint_tile * work.joint_tiles,
      costs.loaded * work.loaded + costs.unaligned_loaded * work.unaligned_loaded + costs.depth * work.depth);
}

/// The time of a launch in nanoseconds. The busiest multiprocessor, the latency of one block's tiles, or the memory's
/// bandwidth sets it.
inline double launch_time(const TileWork& work, TileKind kind, const KernelCosts& costs, int multiprocessors) {
  constexpr double cached_bytes = 30e6, bytes_per_ns = 2800;
  if (work.tiles == 0) return 0;
  const double waves = std::ceil(work.tiles / multiprocessors),
               rounds = std::ceil(waves / blocks_per_multiprocessor(kind));
  const double lone = costs.lone_tile * work.tiles + costs.lone_depth * work.depth +
                      costs.lone_unaligned_depth * work.unaligned_depth + costs.lone_stored * work.stored +
                      costs.lone_joint_tile * work.joint_tiles + costs.lone_addend * work.addends;
  // Members with a much larger k than the others take longer than the average tile suggests.
  const double longest = work.deepest / std::max(work.depth, 1.0) * work.tiles;
  const double own =
      overlapped(std::max(waves, longest) * busy_time(work, costs), std::max(rounds, longest) * lone) / work.tiles;
  return costs.launch + overlapped(own, work.bytes > cached_bytes ? work.bytes / bytes_per_ns : 0);
}

inline double launch_time(std::span<const Form> forms, const Tiling& tiling, Arithmetic arithmetic,
                          int multiprocessors) {
  return launch_time(work_of(forms, tiling, arithmetic), tiling.kind, costs_of(tiling.kind, arithmetic),
                     multiprocessors);
}

}  // namespace weft::inline v1::detail::gpu
