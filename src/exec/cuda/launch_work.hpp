// Counts what a launch of a GEMM kernel has to do, in the units that launch_time.hpp puts a price on. This file does
// not need CUDA.
#pragma once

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

}  // namespace weft::inline v1::detail::gpu
