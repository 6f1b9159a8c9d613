// The ways to cut a group of products into tiles. This file does not need CUDA. Before it is cut up, a whole product is
// stored as one oversized `Tile`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "exec/cuda/tile.hpp"

namespace weft::inline v1::detail::gpu {

constexpr std::int64_t bytes_of(Arithmetic arithmetic) { return arithmetic < Arithmetic::bf16 ? 4 : 2; }
constexpr std::int64_t divide_up(std::int64_t count, std::int64_t part) { return (count + part - 1) / part; }
constexpr std::int64_t round_up(std::int64_t count, std::int64_t part) { return divide_up(count, part) * part; }

constexpr std::int64_t power_of_two_from(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

inline cpu::Matrix<const void> transposed(const cpu::Matrix<const void>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// Whether Hopper's copy engine (TMA) can read the matrix. The rows must be contiguous and aligned.
inline bool has_mappable_rows(const cpu::Matrix<const void>& matrix, std::int64_t item_size) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 40;
  return has_aligned_rows(matrix, item_size) && matrix.row_stride > 0 && matrix.row_stride < most_bytes / item_size;
}

/// Whether Hopper's kernels can compute the member. A warpgroup product can transpose only halves.
inline bool suits_hopper(const Tile& member, Arithmetic arithmetic, bool w_is_transposed) {
  const std::int64_t size = bytes_of(arithmetic);
  return (size == 2 || (arithmetic == Arithmetic::tf32 && !w_is_transposed)) && member.k > 0 &&
         has_mappable_rows(member.a, size) &&
         has_mappable_rows(w_is_transposed ? transposed(member.w) : member.w, size);
}

/// Returns the size of the aligned pieces, of up to 16 bytes, that the rows of a and w consist of. Returns 0 unless the
/// rows are contiguous, and their strides in bytes have 32 bits.
inline int piece_of(const Tile& member, std::int64_t item_size) {
  std::uintptr_t bits = member.k * item_size | 16;
  for (const cpu::Matrix<const void>& matrix : {member.a, member.w}) {
    if (matrix.column_stride != 1 || !std::in_range<std::uint32_t>(matrix.row_stride * item_size)) return 0;
    bits |= reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_stride * item_size;
  }
  return static_cast<int>(bits & -bits);
}

/// Consecutive members that no estimate can tell apart.
struct Form {
  std::int64_t m, n, k;
  /// The number of bytes, up to 128, to which the contiguous runs of both operands are aligned, and the same for c.
  int load_alignment, store_alignment;
  /// See `piece_of`.
  int piece;
  /// Whether the activation is dearer than relu.
  bool is_curved = false;
  std::int64_t count = 1;

  bool is_in_chunks() const { return piece == 16; }
};

inline Form form_of(const Tile& member, Arithmetic arithmetic) {
  const std::int64_t size = bytes_of(arithmetic);
  const auto of_rows = [&](const auto& matrix) {
    const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_stride * size | box_row_bytes;
    return static_cast<int>(matrix.column_stride == 1 ? bits & -bits : size);
  };
  // Only the kernels for halves read a transposed operand as fast as any other.
  const auto of_operand = [&](const cpu::Matrix<const void>& matrix) {
    return std::max(of_rows(matrix), size == 2 ? of_rows(transposed(matrix)) : 0);
  };
  return {member.m,
          member.n,
          member.k,
          std::min(of_operand(member.a), of_operand(member.w)),
          of_rows(member.c),
          piece_of(member, size),
          member.activation > cpu::Activation::relu};
}

inline std::vector<Form> forms_of(std::span<const Tile> members, Arithmetic arithmetic) {
  const auto key = [](const Form& f) {
    return std::tuple(f.m, f.n, f.k, f.load_alignment, f.store_alignment, f.piece, f.is_curved);
  };
  std::vector<Form> forms;
  for (const Tile& member : members) {
    const Form form = form_of(member, arithmetic);
    if (!forms.empty() && key(forms.back()) == key(form)) {
      ++forms.back().count;
    } else {
      forms.push_back(form);
    }
  }
  return forms;
}

/// With this much shared memory each, three blocks of `panel` fit on a multiprocessor of Hopper.
inline constexpr std::int64_t most_panel_bytes = 75 << 10;

/// The code that a launch runs. Hopper's kernel takes another path if it splits k.
struct KernelVariant {
  TileKind kind;
  bool is_split = false;

  bool operator==(const KernelVariant&) const = default;
};

/// A kernel, and the size of its tiles.
struct Tiling {
  TileKind kind = TileKind::small;
  TileShape shape{64, 64};
  /// If positive, a member with a larger k is split into parts of this k, which is a multiple of `box_side`. The last
  /// part takes the rest.
  std::int32_t depth = 0;
  Sharing sharing = Sharing::none;

  bool operator==(const Tiling&) const = default;

  KernelVariant variant() const { return {kind, is_hopper(kind) && depth > 0}; }
  std::int64_t parts_of(std::int64_t k) const {
    const std::int64_t parts = depth > 0 && k > depth ? divide_up(k, depth) : 1;
    return is_hopper(kind) ? std::min<std::int64_t>(parts, most_cluster_parts) : parts;
  }
  /// How many blocks work side by side, and the results that they cover.
  int cluster_size() const { return sharing == Sharing::none ? 1 : 2; }
  TileShape cluster_shape() const {
    return {shape.rows * (sharing == Sharing::w ? 2 : 1), shape.columns * (sharing == Sharing::a ? 2 : 1)};
  }
  /// The kernel skips rows and columns beyond an edge only in units of this size.
  TileShape unit() const {
    if (kind == TileKind::dot) return {dot_side, dot_side};
    if (kind == TileKind::direct) return {direct_side, direct_side};
    if (kind == TileKind::panel) return {patch_rows, panel_step};
    return {kind == TileKind::small ? patch_rows : box_side, box_side};
  }
  /// How many threads of `dot`, or warps of `direct`, divide the k of a unit among them. Other kernels have no teams.
  int team_size() const {
    const int members = kind == TileKind::dot ? dot_threads : kind == TileKind::direct ? direct_warps : 0;
    return members * unit().rows * unit().columns / (shape.rows * shape.columns);
  }
  bool can_split() const {
    return team_size() == 0 && kind != TileKind::panel && shape.rows <= box_side && shape.columns <= box_side;
  }
  /// The shared memory of `panel` for members with this k. A strip may take only every eighth row of halves, or every
  /// fourth of floats, so a needs lines for that many strips at a time.
  std::int64_t panel_bytes(std::int64_t k, Arithmetic arithmetic) const {
    const auto size = static_cast<int>(bytes_of(arithmetic));
    const auto lines =
        static_cast<unsigned>(round_up(shape.rows, std::int64_t{patch_rows} * 16 / size) + shape.columns + panel_step);
    return panel_line_offset(lines, panel_pitch(static_cast<int>(std::min(k, most_panel_bytes / lines)), size), size);
  }
  /// Whether the kernel can compute all the members. `small` and `large` have tiles below their full size only in f32.
  bool supports(std::span<const Form> forms, Arithmetic arithmetic) const {
    if (kind == TileKind::small || kind == TileKind::large)
      return arithmetic == Arithmetic::f32 || (shape.rows == side_of(kind) && shape.columns == side_of(kind));
    if (kind != TileKind::panel) return kind != TileKind::direct || arithmetic != Arithmetic::f32;
    return std::ranges::all_of(
        forms, [&](const Form& form) { return form.piece > 0 && panel_bytes(form.k, arithmetic) <= most_panel_bytes; });
  }
};

/// The tilings that leave k whole. Those of one kind begin with the smallest.
inline constexpr auto whole_tilings = [] {
  using enum TileKind;
  return std::to_array<Tiling>({{dot, {4, 4}},
                                {dot, {4, 16}},
                                {dot, {4, 32}},
                                {dot, {4, 64}},
                                {dot, {4, 128}},
                                {dot, {8, 8}},
                                {dot, {8, 32}},
                                {dot, {16, 16}},
                                {dot, {32, 16}},
                                {dot, {64, 8}},
                                {small, {32, 32}},
                                {small, {32, 64}},
                                {small, {64, 32}},
                                {small, {64, 48}},
                                {small, {64, 64}},
                                {large, {64, 128}},
                                {large, {96, 96}},
                                {large, {96, 128}},
                                {large, {128, 64}},
                                {large, {128, 96}},
                                {large, {128, 128}},
                                {direct, {32, 32}},
                                {direct, {32, 64}},
                                {direct, {64, 32}},
                                {direct, {32, 128}},
                                {direct, {64, 64}},
                                {direct, {128, 32}},
                                {direct, {32, 256}},
                                {direct, {64, 128}},
                                {direct, {128, 64}},
                                {direct, {256, 32}},
                                {panel, {16, 128}},
                                {panel, {32, 32}},
                                {panel, {32, 64}},
                                {panel, {32, 256}},
                                {panel, {64, 64}},
                                {panel, {64, 256}},
                                {panel, {128, 32}},
                                {panel, {128, 128}},
                                {panel, {128, 256}},
                                {panel, {256, 64}},
                                {panel, {256, 128}},
                                {panel, {256, 256}},
                                {hopper_small, {32, 32}},
                                {hopper_small, {64, 32}},
                                {hopper_small, {64, 64}},
                                {hopper_small, {64, 128}},
                                {hopper_medium, {128, 64}},
                                {hopper_medium, {128, 128}},
                                {hopper_large, {128, 64}},
                                {hopper_large, {128, 128}},
                                {hopper_large, {128, 192}},
                                {hopper_large, {128, 256}},
                                {hopper_large, {128, 64}, 0, Sharing::a},
                                {hopper_large, {128, 128}, 0, Sharing::a},
                                {hopper_large, {128, 192}, 0, Sharing::a},
                                {hopper_large, {128, 256}, 0, Sharing::a},
                                {hopper_large, {128, 64}, 0, Sharing::w},
                                {hopper_large, {128, 128}, 0, Sharing::w},
                                {hopper_large, {128, 192}, 0, Sharing::w},
                                {hopper_large, {128, 256}, 0, Sharing::w}});
}();

/// Returns the tilings that are worth comparing, for Hopper's kernels or else for the others. A tiling is left out if
/// a smaller one of its kind makes as few tiles, and k is split only while the tiles are too few to fill the GPU.
inline std::vector<Tiling> candidates_for(std::span<const Form> forms, Arithmetic arithmetic, int multiprocessors,
                                          bool on_hopper) {
  const std::int64_t most_parts = on_hopper ? most_cluster_parts : 16;
  constexpr std::int64_t least_depth = 2 * std::int64_t{box_side}, most_tiles_each = 8;
  std::int64_t m = 0, n = 0, k = 0;
  for (const Form& form : forms) m = std::max(m, form.m), n = std::max(n, form.n), k = std::max(k, form.k);
  std::vector<Tiling> candidates;
  for (Tiling tiling : whole_tilings) {
    const int rows = tiling.shape.rows, columns = tiling.shape.columns;
    const auto is_as_good = [&](const Tiling& earlier) {
      const auto covers = [](int side, int wanted, std::int64_t most) {
        return side == wanted || (side < wanted && side >= most);
      };
      return earlier.kind == tiling.kind && earlier.sharing == tiling.sharing && tiling.kind != TileKind::dot &&
             covers(earlier.shape.rows, rows, m) && covers(earlier.shape.columns, columns, n);
    };
    const bool has_no_partner =
        (tiling.sharing == Sharing::a && n <= columns) || (tiling.sharing == Sharing::w && m <= rows);
    if (is_hopper(tiling.kind) != on_hopper || !tiling.supports(forms, arithmetic) || has_no_partner ||
        std::ranges::any_of(candidates, is_as_good))
      continue;
    candidates.push_back(tiling);
    for (std::int64_t parts = 2; tiling.can_split() && parts <= most_parts && k >= parts * least_depth; parts *= 2) {
      tiling.depth = static_cast<std::int32_t>(round_up(divide_up(k, parts), box_side));
      std::int64_t tiles = 0;
      for (const Form& f : forms)
        tiles += f.count * divide_up(f.m, rows) * divide_up(f.n, columns) * tiling.parts_of(f.k);
      if (tiles > most_tiles_each * multiprocessors) break;
      candidates.push_back(tiling);
    }
  }
  return candidates;
}

}  // namespace weft::inline v1::detail::gpu
