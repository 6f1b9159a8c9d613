// The interface between the host and the GEMM kernels. A group is cut into tiles, each of which fully describes a small
// product. Block b of a launch computes tile b, and then follows `next`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "weft/exec/matrix.hpp"

#ifdef __CUDACC__
#define WEFT_ON_BOTH_SIDES __host__ __device__
#else
#define WEFT_ON_BOTH_SIDES
#endif

namespace weft::inline v1::detail::gpu {

/// c[m, n] = activation(alpha * a[m, k] w[n, k]ᵀ + beta * bias[m, n]). `beta` is 0 if the bias is null.
struct alignas(16) Tile {
  std::int32_t m = 0, n = 0, k = 0;
  /// The index of the block's next tile, or negative if this tile is the block's last.
  std::int32_t next = -1;
  cpu::Matrix<const void> a{}, w{}, bias{};
  cpu::Matrix<void> c{};
  float alpha = 1, beta = 0;
  cpu::Activation activation = cpu::Activation::none;
  /// For Hopper's kernels: the index of the member's `TensorMaps`, the tile's position in the member, the member's
  /// position in each of those maps, and how many rows of a and of w the copy engine delivers.
  std::int32_t maps = 0, row = 0, column = 0, a_place = 0, w_place = 0, c_place = 0;
  std::int16_t copied_rows = 0, copied_columns = 0;
  /// If k is split, `parts` consecutive tiles compute the same results. Except in Hopper's kernels, they leave their
  /// sums in consecutive slots.
  std::uint8_t part = 0, parts = 1;
  std::int32_t first_slot = 0;
};

/// Whether rows are contiguous and begin at multiples of 16 bytes, so that they can be moved 16 bytes at a time.
template <class Void>
WEFT_ON_BOTH_SIDES inline bool has_aligned_rows(const cpu::Matrix<Void>& matrix, std::size_t item_size) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_stride * item_size;
  return matrix.column_stride == 1 && bits % 16 == 0;
}

/// The kernels. Hopper's need aligned operands, since the copy engine (TMA) feeds their warpgroup products.
enum class TileKind {
  dot,            ///< For few rows or few results. Several threads divide the k of each 4 × 4 results among them.
  small,          ///< For any operands.
  large,          ///< For any operands, with half as many loads for each multiplication as `small`.
  direct,         ///< For a short side or a short k, unless in f32. Each warp loads its own operands.
  panel,          ///< For a short k, all of which is in shared memory at once.
  hopper_small,   ///< One warpgroup multiplies.
  hopper_medium,  ///< Two warpgroups multiply, while another block of the multiprocessor stores its results.
  hopper_large,   ///< Two warpgroups multiply, with the fewest loads for each multiplication.
};

inline constexpr std::size_t tile_kinds = static_cast<std::size_t>(TileKind::hopper_large) + 1;

constexpr bool is_hopper(TileKind kind) { return kind >= TileKind::hopper_small; }

/// How many blocks of the kernel a multiprocessor of Hopper has registers for.
constexpr int blocks_per_multiprocessor(TileKind kind) {
  constexpr int blocks[] = {2, 4, 2, 2, 3, 3, 2, 1};
  return blocks[static_cast<int>(kind)];
}

/// How many of a block's warps multiply, and store the results.
constexpr int consumer_warps(TileKind kind) {
  return kind == TileKind::small || kind == TileKind::hopper_small ? 4 : 8;
}

/// The side of the largest tile of `small` and of `large`.
constexpr int side_of(TileKind kind) { return kind == TileKind::small ? 64 : 128; }

struct TileShape {
  int rows = 0, columns = 0;

  bool operator==(const TileShape&) const = default;
};

/// Returns the tile of a member that begins at `row`, `column` and `depth`, with the member's k. A tile beyond an edge
/// is empty.
WEFT_ON_BOTH_SIDES inline Tile tile_of(Tile tile, int row, int column, int depth, TileShape shape,
                                       std::int64_t item_size) {
  const auto move = [&]<class T>(cpu::Matrix<T>& matrix, std::int64_t down, std::int64_t across) {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    if (matrix.data)
      matrix.data =
          static_cast<Byte*>(matrix.data) + (down * matrix.row_stride + across * matrix.column_stride) * item_size;
  };
  tile.row = row;
  tile.column = column;
  tile.m = std::max(std::min(tile.m - row, shape.rows), 0);
  tile.n = std::max(std::min(tile.n - column, shape.columns), 0);
  if (tile.m == 0 || tile.n == 0) return tile;
  move(tile.a, row, depth);
  move(tile.w, column, depth);
  move(tile.bias, row, column);
  move(tile.c, row, column);
  return tile;
}

/// A member's tiles go down each column of a band of this many rows, so that tiles that run at the same time share
/// their operands in the cache.
inline constexpr int band_rows = 1024;

inline constexpr int dot_side = 4, dot_threads = 256, direct_side = 32, direct_warps = 8;

/// Only tiles of at most 64 × 64 results, which four warps compute, are split along k. A slot holds one part's sums.
inline constexpr int slot_warps = 4, slot_floats = 64 * 64;
/// Hopper's kernels have no slots. The parts of a tile are blocks of one cluster, and send each other their patches.
inline constexpr int most_cluster_parts = 8, partial_patch_bytes = slot_floats / slot_warps * sizeof(float);

/// The operand that two blocks of `hopper_large` have in common, if they work as a pair. Each then loads half of that
/// operand for both.
enum class Sharing { none, a, w };

/// What all tiles of a launch have in common.
struct LaunchConstants {
  /// The largest tile. For Hopper's kernels, the most rows of a and of w that a stage of the ring holds.
  TileShape shape{};
  /// The k of each part but the last.
  int depth = 0;
  Sharing sharing = Sharing::none;
  /// The length of the ring, and the shared memory in which each warp stages its results.
  int stages = 0, staging_bytes = 0;
  /// Whether the copy engine stores the results, from two or four staged patches.
  bool copies_results = false;
  /// Whether block b finds the maps for its first tile at index b. Otherwise it begins with the maps at index 0.
  bool has_many_maps = false;
  /// Whether w may be read while earlier kernels are still running, since none of them writes it.
  bool has_constant_w = false;
  /// Whether the L2 cache should drop a, or w, before other data.
  bool streams_a = false, streams_w = false;
  /// For each slot and warp, the number of parts that have arrived. Every launch finds zeros, and leaves zeros.
  unsigned* counters = nullptr;
  float* slots = nullptr;
  /// For the gated kernel: the row of a that each row of a member stands for, and the row of w at which `up` begins.
  const std::int32_t* sources = nullptr;
  int first_up_row = 0;
};

/// Halves (f16 and bf16 elements) are copied in square boxes with this side, so a row of a box is 128 bytes.
inline constexpr int box_side = 64, box_row_bytes = 2 * box_side;
/// A warp stores its results in patches of 16 rows of a box.
inline constexpr int patch_rows = 16, patch_bytes = patch_rows * box_row_bytes;

/// How the four warps of `small` and `large` divide a tile in f32. 2 to the power `across_bits` of them lie side by
/// side, and each has `patches` times 16 rows and `width` times 8 columns.
struct FloatShare {
  int across_bits, patches, width;
};

inline constexpr int float_warps = 4;
constexpr int most_float_patches(int side) { return side * side / (float_warps * patch_rows * box_side); }

/// Returns the division with the least padding, for a tile of m × n results.
constexpr FloatShare float_share_of(int m, int n, int most_patches) {
  FloatShare best{0, most_patches + 1, 8};
  for (const int bits : {1, 0, 2}) {
    const int patches = ((m - 1) >> (6 - bits)) + 1, width = std::max(2 * (((n - 1) >> (4 + bits)) + 1), 4);
    if (patches <= most_patches && width <= 8 && patches * width < best.patches * best.width)
      best = {bits, patches, width};
  }
  return best;
}

/// A warp of `panel` computes this many columns at a time, out of at most `most_panel_columns`.
inline constexpr int panel_step = 32, most_panel_columns = 256;

/// Returns the length of a line of `panel`, which holds one row of a or w. An odd number of chunks puts the same chunk
/// of consecutive lines in different banks.
constexpr int panel_pitch(int k, int item_size) { return (k * item_size + 31) / 32 * 32 + 16; }

/// Returns where a line begins. The lines follow the bias, which has a margin of one step at each end. The lanes of a
/// warp read lines of w that are as far apart as a chunk has elements, so those are moved to different banks too.
constexpr unsigned panel_line_offset(unsigned line, int pitch, int item_size) {
  return (most_panel_columns + 2 * panel_step) * unsigned{sizeof(float)} + line * pitch + line / (16 / item_size) * 32;
}

enum class Arithmetic { f32, tf32, bf16, f16 };

}  // namespace weft::inline v1::detail::gpu
