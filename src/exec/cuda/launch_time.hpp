// Estimates how long a launch of a GEMM kernel takes. This file does not need CUDA.
#pragma once

#include <cmath>
#include <optional>

#include "exec/cuda/launch_work.hpp"

namespace weft::inline v1::detail::gpu {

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

/// Returns the time of a launch among others, most of which run `favourite`. A short launch of another kernel takes a
/// microsecond or more longer, probably to fetch its instructions. A long launch is charged less, because the error of
/// its estimate is larger than that loss.
inline double time_among_others(double time, const Tiling& tiling, std::optional<KernelVariant> favourite) {
  constexpr double switching_time = 1000, short_time = 5000;
  return !favourite || tiling.variant() == *favourite ? time : time + switching_time * std::min(1.0, short_time / time);
}

}  // namespace weft::inline v1::detail::gpu
