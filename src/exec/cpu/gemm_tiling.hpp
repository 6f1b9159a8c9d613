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

inline constexpr int most_vectors = ends_in_threes ? 3 : tile_vectors;

/// The height of the tallest tile that leaves registers for a row of b and a scalar of a.
constexpr int tallest_tile(int vectors) { return HWY_MIN((vector_registers - 1) / vectors - 1, max_tile_rows); }

/// Computes the rows from `top` to `bottom` of some columns in strips of full height, except that the last two strips
/// share the remaining rows evenly. A tile with very few rows would have too few sums to hide the latency of FMA.
template <int Vectors, int... Shorter>
HWY_INLINE void multiply_strips(Block& block, Index top, Index bottom, Index left, Index right,
                                std::integer_sequence<int, Shorter...> /*heights*/) {
  static constexpr std::array by_rows{multiply_tiles<Shorter + 1, Vectors>...};
  constexpr std::size_t tallest = by_rows.size();
  const auto count = static_cast<std::size_t>(bottom - top);
  if (count <= tallest) return by_rows[count - 1](block, top, bottom, left, right);
  const auto rest = static_cast<Index>(count % tallest == 0 ? 0 : count % tallest + tallest), last = rest / 2;
  if (top < bottom - rest) by_rows.back()(block, top, bottom - rest, left, right);
  if (rest == 0) return;
  if (rest == 2 * last) return by_rows[last - 1](block, bottom - rest, bottom, left, right);
  by_rows[last](block, bottom - rest, bottom - last, left, right);
  by_rows[last - 1](block, bottom - last, bottom, left, right);
}

/// Computes some columns with tiles that are `vectors` wide, which is at most `Vectors`.
template <int Vectors = most_vectors>
HWY_INLINE void multiply_band(Block& block, std::size_t vectors, Index top, Index bottom, Index left, Index right) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_band<Vectors - 1>(block, vectors, top, bottom, left, right);
  }
  multiply_strips<Vectors>(block, top, bottom, left, right, std::make_integer_sequence<int, tallest_tile(Vectors)>());
}

/// Computes a block with tiles of at most two widths.
HWY_NOINLINE inline void multiply_tiled(Block& block) {
  const Index m = block.m, n = block.n;
  std::size_t total = (static_cast<std::size_t>(n) + lanes - 1) / lanes;
  // One or two rows need wider tiles to hide the latency of FMA.
  Index left = 0;
  if (m <= 2 && total >= 8) {
    left = static_cast<Index>(total - total % 8) * lanes;
    (m == 1 ? multiply_tiles<1, 8> : multiply_tiles<2, 4>)(block, 0, m, 0, left);
    total %= 8;
  }
  const bool takes_threes = ends_in_threes && block.b.dtype == DType::f32;
  if (total <= (takes_threes ? 3 : tile_vectors)) {
    if (total > 0) multiply_band(block, total, 0, m, left, n);
    return;
  }
  // The first `wide` vectors are covered by tiles that are `vectors` wide, and the others by tiles of `edge_vectors`.
  std::size_t vectors = tile_vectors, edge_vectors = total % tile_vectors;
  if (takes_threes) edge_vectors *= 3;
  std::size_t wide = total - edge_vectors;
  // If a vector is as wide as a panel, tiles can be evened out: 5 vectors become 3 + 2 and not 4 + 1.
  if (lanes == panel_columns && edge_vectors != 0) {
    const std::size_t tiles = (total + tile_vectors - 1) / tile_vectors;
    vectors = total <= (tile_vectors - 1) * tiles ? tile_vectors - 1 : tile_vectors;
    edge_vectors = vectors - 1;
    wide = (total - edge_vectors * tiles) * vectors;
  }
  const Index edge = left + static_cast<Index>(wide) * lanes;
  // The edge comes back to the rows of a while they are in the cache. 24 is a multiple of every tile's full height.
  constexpr Index few_rows = 24;
  for (Index top = 0, bottom = 0; top < m; top = bottom) {
    bottom = edge < n && m - top >= few_rows + max_tile_rows ? top + few_rows : m;
    multiply_band(block, vectors, top, bottom, left, edge);
    if (edge < n) multiply_band(block, edge_vectors, top, bottom, edge, n);
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
