// Divides a block of the result into the tiles that a kernel keeps in registers.
#if defined(WEFT_GEMM_TILING_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_TILING_HPP
#undef WEFT_GEMM_TILING_HPP
#else
#define WEFT_GEMM_TILING_HPP
#endif

#include <array>
#include <utility>

#include "exec/cpu/gemm_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

using TileFunction = void (*)(Block&, Index, Index, Index, Index);

/// The most rows of a tile that widens b as it goes. Each such shape costs compile time, and the wider the vectors are,
/// the sooner memory is the limit.
inline constexpr int widening_rows = lanes == 8 ? tile_rows : lanes == 16 ? 4 : lanes == 4 ? 2 : 0;

template <class B, int Rows, int Vectors>
constexpr TileFunction tile_function() {
  constexpr bool fits = Rows <= tile_rows || Vectors < tile_vectors;
  if constexpr (std::is_same_v<B, float> ? fits : Rows <= widening_rows) return multiply_tiles<B, Rows, Vectors>;
  return nullptr;
}

/// The kernels for one dtype of b.
struct TileTable {
  /// Tiles of one and of two rows, which need to be wider to hide the latency of FMA.
  std::array<TileFunction, 2> flat;
  std::array<TileFunction, std::size_t{max_tile_rows} * tile_vectors> by_shape;
};

template <class B, int... Shapes>
constexpr TileTable tile_table(std::integer_sequence<int, Shapes...>) {
  return {{tile_function<B, 1, 8>(), tile_function<B, 2, 4>()},
          {tile_function<B, Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>()...}};
}

template <class B>
inline constexpr TileTable tiles_of = tile_table<B>(std::make_integer_sequence<int, max_tile_rows * tile_vectors>());

/// How columns are divided into tiles. The tiles before column `edge` are `vectors` wide, and the remaining tiles are
/// narrower, at `edge_vectors`.
struct Tiling {
  HWY_INLINE explicit Tiling(std::size_t columns) {
    const std::size_t total = (columns + lanes - 1) / lanes, tiles = (total + tile_vectors - 1) / tile_vectors;
    vectors = HWY_MIN(total, tile_vectors);
    edge_vectors = tiles == 1 ? 0 : total % tile_vectors;
    edge = total - edge_vectors;
    // If a SIMD vector is as wide as a packed panel of b, tiles can be evened out. A tile that is one vector wide would
    // stall on its loads, so 5 vectors become 3 + 2 and not 4 + 1.
    if (lanes == panel_columns && edge_vectors != 0) {
      vectors = total <= (tile_vectors - 1) * tiles ? tile_vectors - 1 : tile_vectors;
      edge_vectors = vectors - 1;
      edge = (total - edge_vectors * tiles) * vectors;
    }
    edge *= lanes;
  }

  std::size_t vectors, edge, edge_vectors;
};

/// Computes the rows from `top` to `bottom`, in strips that are `rows` high.
HWY_INLINE void multiply_strips(Block& block, const Tiling& tiling, Index rows, Index top, Index bottom) {
  const TileTable& table = *for_dtype(block.b.dtype, &tiles_of<float>, &tiles_of<BFloat16>, &tiles_of<Float16>);
  const TileFunction* by_width = &table.by_shape[(rows - 1) * tile_vectors];
  const auto edge = static_cast<Index>(tiling.edge);
  Index left = 0;
  if (HWY_UNLIKELY(rows <= 2) && tiling.vectors == tile_vectors) {
    left = edge - edge % (8 * lanes);
    table.flat[rows - 1](block, top, bottom, 0, left);
  }
  if (left < edge) by_width[tiling.vectors - 1](block, top, bottom, left, edge);
  if (edge < block.g.n) by_width[tiling.edge_vectors - 1](block, top, bottom, edge, block.g.n);
}

/// Computes the rows from `top` to `bottom` in strips of full height, except that the last two strips share the
/// remaining rows evenly. A tile with very few rows would have too few sums to hide the latency of FMA.
HWY_INLINE void multiply_rows(Block& block, const Tiling& tiling, Index top, Index bottom) {
  const auto count = static_cast<std::size_t>(bottom - top);
  const bool is_wide = tiling.vectors == tile_vectors;
  const Index rows = is_wide ? tile_rows : max_tile_rows,
              odd = static_cast<Index>(is_wide ? count % tile_rows : count % max_tile_rows);
  const Index rest = odd == 0 ? 0 : HWY_MIN(odd + rows, bottom - top), last = rest > rows ? rest / 2 : rest;
  if (top < bottom - rest) multiply_strips(block, tiling, rows, top, bottom - rest);
  if (rest > last) multiply_strips(block, tiling, rest - last, bottom - rest, bottom - last);
  if (last > 0) multiply_strips(block, tiling, last, bottom - last, bottom);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
