// Estimates how long a launch of a GEMM kernel takes. This file does not need CUDA.
#pragma once

#include <cmath>
#include <optional>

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
};

struct LaunchWork {
  /// The work of all tiles, and that of the tiles for the largest piece of results, which may be a pair or parts.
  TileWork all, largest;
  /// The size of all operands and results, and that of the results alone, in thousands of bytes.
  double moved = 0, written = 0;
  /// The share of the multiprocessors that the launch can use.
  double usable = 1;
};

/// Returns how much loads of this alignment are slowed, from 0 to 1. The copy engine is fastest with whole cache lines.
constexpr double unaligned_share(TileKind kind, const Form& form) {
  if (is_hopper(kind)) return 1 - static_cast<double>(form.load_alignment) / box_row_bytes;
  const int piece = kind == TileKind::panel ? form.piece : form.load_alignment;
  const bool copies_words = kind != TileKind::dot && kind != TileKind::direct;
  return piece >= 16 ? 0 : piece >= 4 && copies_words ? 0.4 : 1;
}

/// Returns how many results the kernel computes for a tile of m × n, with those of padding.
inline std::int64_t padded_results(const Tiling& tiling, Arithmetic arithmetic, std::int64_t m, std::int64_t n) {
  if (arithmetic == Arithmetic::f32 && (tiling.kind == TileKind::small || tiling.kind == TileKind::large)) {
    const FloatShare share =
        float_share_of(static_cast<int>(m), static_cast<int>(n), most_float_patches(side_of(tiling.kind)));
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

/// Adds the work for the members of one form. `unaligned` is how much their loads are slowed.
inline void add_work(TileWork& work, const Form& form, const Tiling& tiling, Arithmetic arithmetic, double unaligned) {
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  const TileShape cluster = tiling.cluster_shape();
  const int team = tiling.team_size();
  const double count = real(form.count), m = real(form.m), n = real(form.n);
  const double high = real(divide_up(form.m, cluster.rows)), wide = real(divide_up(form.n, cluster.columns));
  const double places = count * high * wide * tiling.cluster_size(), parts = real(tiling.parts_of(form.k));
  const double depth = real(round_up(form.k, 16)), loaded = count * (m * wide + n * high) * depth / 1000;
  const double stored = count * m * n / 1000;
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
}

/// The thousands of bytes up to which a launch finds its operands in the L2 cache.
inline constexpr double cached_thousands = 30e3;

/// Computes the work without creating the tiles.
inline LaunchWork work_of(std::span<const Form> forms, const Tiling& tiling, Arithmetic arithmetic) {
  // A cluster lies within one group of multiprocessors, and large clusters leave some of each group unused.
  constexpr double share_for_large_clusters = 0.91;
  const bool loads_elements = tiling.kind == TileKind::direct && !std::ranges::all_of(forms, &Form::is_in_chunks);
  const auto size_of = [](const TileWork& work) { return (work.loaded + work.stored) / std::max(work.tiles, 1.0); };
  LaunchWork work;
  for (Form form : forms) {
    const double unaligned = loads_elements ? 1 : unaligned_share(tiling.kind, form);
    add_work(work.all, form, tiling, arithmetic, unaligned);
    const double unit = static_cast<double>(form.count * bytes_of(arithmetic)) / 1000;
    work.written += unit * static_cast<double>(form.m * form.n);
    work.moved += unit * (static_cast<double>((form.m + form.n) * form.k) + static_cast<double>(form.m * form.n));
    if (is_hopper(tiling.kind) && tiling.parts_of(form.k) > 2) work.usable = share_for_large_clusters;

    form.count = 1;
    form.m = std::min<std::int64_t>(form.m, tiling.cluster_shape().rows);
    form.n = std::min<std::int64_t>(form.n, tiling.cluster_shape().columns);
    TileWork corner;
    add_work(corner, form, tiling, arithmetic, unaligned);
    if (size_of(corner) > size_of(work.largest)) work.largest = corner;
  }
  // Tiles of different sizes drift apart, so those that have an operand in common find it in the cache less often,
  // unless they work as a pair. The fit sees too few mixed groups to find this factor.
  if (forms.size() > 1 && work.moved > cached_thousands && is_hopper(tiling.kind) && tiling.sharing == Sharing::none) {
    constexpr double drift = 1.6;
    work.all.loaded *= drift;
    work.largest.loaded *= drift;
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
  /// The time for `LaunchWork::moved` and `LaunchWork::written`, if the cache is too small for them.
  double moved, written;
};

inline const KernelCosts& costs_of(TileKind kind, Arithmetic arithmetic) {
  // `weft_cuda_fit` prints this table, which was fitted on an H200. f16 takes the rows of bf16, and a zero stands for
  // work that the kernel never has.
  // clang-format off
  static constexpr KernelCosts table[3][tile_kinds] = {
      {  // f32
          {1164, 584.8, 51.82, 0.06985, 0.06204, 0, 5.917, 51.73, 3.122, 1053, 5.001, 0.8342, 1310, 0, 7.411, 0.2919, 6.189},
          {2421, 555.2, 16.33, 1.386, 158.5, 1822, 176.8, 117.7, 4.564, 139.3, 32.22, 8.508, 112.8, 0.05, 407.3, 0.266, 0.3479},
          {1720, 1186, 21.99, 0.05, 156.8, 0, 42.08, 421.3, 20.65, 163.9, 65.97, 0.05, 332.7, 0, 0, 0.05, 0.05},
          {},
          {2235, 603.3, 42.21, 3.242, 227.7, 0, 253.4, 256.2, 3.789, 847.6, 26.7, 0.4001, 189.2, 0, 0, 0.2407, 0.2316},
          {},
          {},
          {},
      },
      {  // tf32
          {1350, 794.9, 47.49, 0.1651, 9.664, 0, 7.956, 53.65, 3.118, 888.9, 4.713, 1.383, 1629, 0, 5.792, 0.3462, 0.05},
          {1781, 579.3, 12.59, 0.3398, 128.7, 1279, 0.8301, 36.23, 6.823, 2053, 18.75, 20.99, 214, 274.7, 231.9, 0.246, 0.2033},
          {1124, 1662, 7.767, 27.36, 149.3, 0, 0.144, 73.01, 14.05, 2416, 29.63, 28.36, 170.6, 0, 0, 0.366, 0.05},
          {1428, 533.7, 14.04, 1.396, 230.7, 618.1, 16.86, 89.75, 3.638, 257.9, 7.654, 46.37, 186.1, 1205, 0.062, 0.3053, 0.05011},
          {1850, 693, 18.51, 38.36, 131.2, 0, 197.4, 384.5, 0.6015, 625.8, 19.49, 1.451, 117.6, 0, 0, 0.2611, 0.1084},
          {1585, 632, 3.185, 184.8, 145.3, 1422, 35.39, 17.86, 0.6052, 2154, 4.216, 1.268, 0.1074, 181.3, 66.33, 0.2546, 0.05},
          {3306, 635.6, 3.524, 108.7, 418.9, 0, 16.62, 0.08298, 3.777, 1.102, 0.2082, 1.282, 235, 0, 0, 0.2775, 0.05},
          {3216, 1564, 2.718, 0.1154, 482.1, 2.379, 22.85, 5.521, 5.139, 0.1384, 6.226, 0.4787, 135.1, 6.293, 0, 0.2204, 0.05},
      },
      {  // bf16
          {1503, 837.7, 56.04, 0.4372, 1.689, 0, 12.21, 54.62, 2.933, 729.4, 5.755, 1.077, 2410, 0, 6.016, 0.2121, 17.66},
          {1355, 634.5, 5.349, 31.27, 117.8, 1131, 0.05, 75.35, 2.431, 2386, 8.97, 22.09, 0.1896, 1223, 183.6, 0.2933, 0.05177},
          {829.4, 1708, 3.414, 0.05403, 182.5, 0, 0.06536, 79.69, 9.645, 3027, 16.01, 23.15, 128, 0, 0, 0.3169, 0.3839},
          {1763, 222.6, 5.753, 57.94, 256.3, 807.2, 1.066, 122.8, 4.259, 0.1394, 5.9, 39.76, 154.3, 1287, 0.05143, 0.3685, 0.1231},
          {1937, 833.1, 4.985, 29.35, 180.7, 0, 98.45, 121.5, 0.05, 453.3, 9.831, 16.99, 113.8, 0, 0, 0.3001, 0.1649},
          {1578, 395.6, 1.834, 127.5, 90.2, 942.1, 15.44, 19.65, 0.2528, 1837, 1.835, 0.05, 0.06904, 170.9, 146.2, 0.2075, 0.06322},
          {2202, 847.4, 1.413, 33.7, 107.9, 0, 7.788, 8.533, 2.198, 0.937, 0.05052, 1.674, 47.65, 0, 0, 0.2398, 0.05},
          {2508, 1362, 1.265, 0.3421, 161.1, 132.3, 11.04, 24.69, 1.068, 160, 3.379, 0.1664, 78.77, 0.1739, 0, 0.1849, 0.05},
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

/// The time of the tiles, if each has a multiprocessor to itself.
inline double lone_time(const TileWork& work, TileKind kind, const KernelCosts& costs) {
  return costs.lone_tile * work.tiles + costs.lone_depth * work.depth +
         costs.lone_unaligned_depth * work.unaligned_depth + costs.lone_stored * work.stored +
         costs.lone_joint_tile * work.joint_tiles + costs.lone_addend * work.addends +
         lone_curve_time * work.curved / consumer_warps(kind);
}

/// The time of a launch in nanoseconds. The busiest multiprocessor, the latency of one block's tiles, or the memory's
/// bandwidth sets it.
inline double launch_time(const LaunchWork& work, TileKind kind, const KernelCosts& costs, int multiprocessors) {
  if (work.all.tiles == 0) return 0;
  const double waves = std::ceil(work.all.tiles / (work.usable * multiprocessors)),
               rounds = std::ceil(waves / blocks_per_multiprocessor(kind));
  // One of the tiles is the largest, and the others are average.
  const auto in_turn = [&](double count, auto time_of) {
    return (count - 1) * time_of(work.all) / work.all.tiles + time_of(work.largest) / work.largest.tiles;
  };
  const double own = overlapped(in_turn(waves, [&](const TileWork& tiles) { return busy_time(tiles, costs); }),
                                in_turn(rounds, [&](const TileWork& tiles) { return lone_time(tiles, kind, costs); }));
  const double memory = work.moved > cached_thousands ? costs.moved * work.moved + costs.written * work.written : 0;
  return costs.launch + overlapped(own, memory);
}

inline double launch_time(std::span<const Form> forms, const Tiling& tiling, Arithmetic arithmetic,
                          int multiprocessors) {
  return launch_time(work_of(forms, tiling, arithmetic), tiling.kind, costs_of(tiling.kind, arithmetic),
                     multiprocessors);
}

/// Returns the time of a launch among others, most of which run `favourite`. Traces show that a short launch of other
/// code loses a microsecond or more, as instructions are fetched again. The loss is charged less to a long launch, for
/// which the error of the estimate is larger.
inline double time_among_others(double time, const Tiling& tiling, std::optional<KernelVariant> favourite) {
  constexpr double switching_time = 1000, short_time = 5000;
  return !favourite || tiling.variant() == *favourite ? time : time + switching_time * std::min(1.0, short_time / time);
}

}  // namespace weft::inline v1::detail::gpu
