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
  /// Thousands of results whose activation is dearer than relu.
  double curved = 0;
  /// The number of partial sums that make up a result, for the parts of split tiles and for tiles with teams.
  double addends = 0;
  /// The size of all operands and results, and the largest k of a tile.
  double bytes = 0, deepest = 0;
};

/// Returns how much loads of this alignment are slowed, from 0 to 1. The copy engine is fastest with whole cache lines.
constexpr double unaligned_share(TileKind kind, const Form& form) {
  const int alignment = form.load_alignment;
  if (kind == TileKind::panel) return form.piece == 16 ? 0 : form.piece >= 4 ? 0.4 : 1;
  if (is_hopper(kind)) return alignment >= box_row_bytes ? 0 : alignment >= 32 ? 0.6 : 1;
  return alignment >= 16 ? 0 : 1;
}

/// Returns how many results the kernel computes for a tile of m × n, with those of padding.
inline std::int64_t padded_results(const Tiling& tiling, Arithmetic arithmetic, std::int64_t m, std::int64_t n) {
  if (arithmetic == Arithmetic::f32 && (tiling.kind == TileKind::small || tiling.kind == TileKind::large)) {
    const FloatShare share = float_share_of(static_cast<int>(m), static_cast<int>(n), most_float_patches(side_of(tiling.kind)));
    return std::int64_t{float_warps} * share.patches * patch_rows * share.width * 8;
  }
  return round_up(m, tiling.unit().rows) * round_up(n, tiling.unit().columns);
}

/// Returns the same for all tiles of a member. At an edge, both blocks of a pair take as long as the one with the
/// larger tile.
inline double padded_results(const Tiling& tiling, Arithmetic arithmetic, const Form& form) {
  const auto sides_and_counts = [](std::int64_t size, std::int64_t side, std::int64_t covered) {
    return std::array{std::pair(side, size / covered), std::pair(std::min(size % covered, side), std::int64_t{1})};
  };
  const TileShape shape = tiling.shape, cluster = tiling.cluster_shape();
  double results = 0;
  for (const auto& [m, high] : sides_and_counts(form.m, shape.rows, cluster.rows)) {
    for (const auto& [n, wide] : sides_and_counts(form.n, shape.columns, cluster.columns)) {
      if (m > 0 && n > 0)
        results += static_cast<double>(high * wide) * static_cast<double>(padded_results(tiling, arithmetic, m, n));
    }
  }
  return results * tiling.cluster_size();
}

/// Computes the work without creating the tiles.
inline TileWork work_of(std::span<const Form> forms, const Tiling& tiling, Arithmetic arithmetic) {
  const TileShape cluster = tiling.cluster_shape();
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  const int team = tiling.team_size();
  const bool loads_elements = tiling.kind == TileKind::direct && !std::ranges::all_of(forms, &Form::is_in_chunks);
  TileWork work;
  for (const Form& form : forms) {
    const double count = real(form.count), m = real(form.m), n = real(form.n), k = real(form.k);
    const double high = real(divide_up(form.m, cluster.rows)), wide = real(divide_up(form.n, cluster.columns));
    const double places = count * high * wide * tiling.cluster_size(), parts = real(tiling.parts_of(form.k));
    const double depth = real(round_up(form.k, 16)), loaded = count * (m * wide + n * high) * depth / 1000;
    const double stored = count * m * n / 1000,
                 unaligned = loads_elements ? 1 : unaligned_share(tiling.kind, form);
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
    work.products += count * padded_results(tiling, arithmetic, form) * depth / 4096;
    work.loaded += loaded;
    work.unaligned_loaded += unaligned * loaded;
    work.stored += stored * parts;
    if (form.store_alignment < 16) work.unaligned_stored += stored;
    if (form.is_curved) work.curved += stored;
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
  // `weft_cuda_fit` prints this table. The rows for TF32 were fitted on an H100, and the others on an H200. f16 takes
  // the rows of bf16, and a zero stands for work that the kernel never has.
  // clang-format off
  static constexpr KernelCosts table[3][8] = {
      {  // f32
          {1348, 604.4, 72.96, 4.72, 0.09834, 0, 9.854, 194.7, 3.47, 1017, 5.48, 13.02, 709.7, 0, 6.063},
          {2288, 438.7, 26.39, 0.06354, 218.7, 1753, 104.3, 52.76, 3.955, 113.2, 36.75, 5.495, 202.6, 0.07846, 102.8},
          {1251, 903, 14.96, 47.92, 158.6, 0, 0.05203, 221, 78.15, 2144, 156.6, 49.16, 185.9, 0, 0},
          {},
          {1600, 400, 30, 30, 10, 0, 15, 60, 1, 1500, 2, 10, 40, 0, 0},
      },
      {  // tf32
          {1468, 480.8, 126.9, 0.3977, 0.1863, 0, 1.242, 143.3, 3.824, 1075, 4.331, 8.316, 1082, 0, 5.883},
          {1849, 619.6, 15.37, 37.3, 123.9, 2702, 59.58, 41.2, 12.4, 1225, 17.32, 13.21, 348.1, 2.914, 171.7},
          {1553, 1524, 9.45, 0.639, 160.3, 0, 0.3832, 0.3332, 42.68, 1723, 25.43, 17.58, 256.3, 0, 0},
          {1697, 759.3, 14.84, 2.765, 193.6, 430.3, 21.08, 87.07, 3.915, 575.5, 9.881, 51.18, 194.1, 293.6, 0.05},
          {1600, 400, 8, 30, 10, 0, 15, 60, 1, 1500, 2, 10, 40, 0, 0},
          {1377, 709, 4.174, 238.9, 120.5, 2243, 39.68, 0.05, 1.133, 2404, 1.945, 0.05959, 121.1, 1.044, 415.7},
          {3050, 1450, 3.85, 151.5, 151.7, 0, 61.5, 0.05, 0.09873, 5.885, 0.07495, 2.186, 315.6, 0, 0},
          {3387, 1889, 2.821, 0.05, 290.5, 0.05, 47.79, 0.05216, 3.884, 713.6, 0.05, 0.05, 185.3, 0.05, 0},
      },
      {  // bf16
          {1656, 804.9, 65.29, 0.8938, 0.05, 0, 28.42, 107.3, 3.85, 441.2, 7.057, 6.998, 1903, 0, 6.628},
          {1839, 663, 4.707, 40.66, 102.2, 1594, 0.5988, 49.37, 3.937, 1646, 10.68, 6.751, 0.1399, 535.5, 157.6},
          {1306, 1718, 3.176, 12.55, 63.99, 0, 0.05034, 55.68, 10.15, 2511, 15.8, 11.08, 126.1, 0, 0},
          {1745, 318.7, 6.084, 56.27, 319.4, 709.1, 7.545, 120.6, 4.838, 0.07218, 6.483, 40.96, 142.3, 985.7, 0.05},
          {1600, 400, 4, 30, 10, 0, 15, 60, 1, 1500, 2, 10, 40, 0, 0},
          {1378, 575.4, 1.613, 130.5, 80.34, 1771, 23.39, 16.95, 0.08738, 2191, 1.192, 0.2494, 7.416, 147.1, 324.6},
          {1898, 1617, 2.296, 0.05257, 109.8, 0, 20.53, 18.76, 0.5601, 1752, 0.2919, 0.06159, 187.4, 0, 0},
          {3128, 1612, 1.225, 9.519, 112.4, 0.1151, 19.22, 8.557, 1.805, 178.7, 0.05, 0.05011, 105, 0.306, 0},
      },
  };
  // clang-format on
  return table[static_cast<int>(std::min(arithmetic, Arithmetic::bf16))][static_cast<int>(kind)];
}

/// Combines the times of things that overlap. The result is the longest time, or somewhat more if others come near it.
inline double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

/// The time that a curved activation takes for a thousand results, in a busy multiprocessor and in a lone warp. The
/// benchmark applies only relu, so these are read from traces and not fitted.
inline constexpr double curve_time = 75, lone_curve_time = 900;

/// The time for which the tiles occupy multiprocessors, if other tiles hide all latency.
inline double busy_time(const TileWork& work, const KernelCosts& costs) {
  return overlapped(
      costs.tile * work.tiles + costs.product * work.products + costs.stored * work.stored +
          costs.unaligned_stored * work.unaligned_stored + costs.joint_tile * work.joint_tiles +
          curve_time * work.curved,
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
                      costs.lone_joint_tile * work.joint_tiles + costs.lone_addend * work.addends +
                      lone_curve_time * work.curved / consumer_warps(kind);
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
