// Computes one product on one thread.
//
// A packed block of b stays in L2. It is multiplied by one strip of rows of a at a time. The strip is read in place and
// stays in L1, so both a and c are accessed along their rows.
#if defined(WEFT_GEMM_BLOCKS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_BLOCKS_HPP
#undef WEFT_GEMM_BLOCKS_HPP
#else
#define WEFT_GEMM_BLOCKS_HPP
#endif

#include <cstdlib>

#include "exec/cpu/gemm_dot.hpp"
#include "exec/cpu/gemm_pack.hpp"
#include "exec/cpu/gemm_tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// Half of a typical L2: 256 KiB, or 512 KiB on processors with AVX-512.
constexpr Index block_floats = sizeof(GemmWorkspace::b) / sizeof(float) / (lanes >= 16 ? 1 : 2);

/// If b spans at most this many floats, it stays in L1 without being packed.
constexpr Index resident_floats = 4096;

/// The number of long rows that hardware prefetchers can follow at once.
constexpr Index streaming_depth = 8;

/// Returns the block size that covers `size` with the fewest equal blocks of at most `limit`, so that the last block is
/// not tiny.
HWY_INLINE Index even_block(Index size, Index limit) {
  return size <= limit ? size : ceil_div(size, ceil_div(size, limit));
}

/// Computes a product whose right operand `b` fits in the cache. `g.b` and `g.packed_b` are ignored.
HWY_INLINE void multiply_block(const cpu::Gemm& g, const Panels& b, const cpu::Gemm* next) {
  Block block{g, b, g.a, address_of(b.data), 0};
  if (next && next->k > 0) {
    block.next_a = next->a;
    block.next_b = address_of(next->packed_b ? next->packed_b : next->b.data);
    block.next_b_end = block.next_b + HWY_MIN(next->k * next->n, block_floats / 2) * sizeof(float);
  }
  const Tiling tiling(g.n);
  // Narrow edge tiles and an activation both need a second pass over the rows. In those cases a few rows are done at a
  // time, and their number is a multiple of both tile heights.
  const bool comes_back = static_cast<Index>(tiling.edge) < g.n || g.activation > cpu::Activation::relu;
  constexpr Index few_rows = 24;
  for (Index top = 0, bottom = 0; top < g.m; top = bottom) {
    bottom = comes_back && g.m - top >= few_rows + max_tile_rows ? top + few_rows : g.m;
    multiply_rows(block, tiling, top, bottom);
    finish_activation(g.activation, from(g.c, top, 0), bottom - top, g.n);
  }
}

/// Adds the terms for the range [p, p + depth) of k to a region of c.
HWY_NOINLINE inline void multiply_steps(const cpu::Gemm& g, const Region& region, Index p, Index depth, const Panels& b,
                                        const cpu::Gemm* next, GemmWorkspace& workspace) {
  const auto [top, bottom, left, right] = region;
  const bool is_last = p + depth == g.k;
  const bool packs_a = std::abs(g.a.column_stride) * depth > resident_floats && right - left > 2 * tile_columns;
  for (Index i = top, rows = 0; i < bottom; i += rows) {
    rows = packs_a ? HWY_MIN(bottom - i, packed_rows) : bottom - i;
    const cpu::Matrix<float> c = from(g.c, i, left);
    // Earlier steps have left their sums in c.
    const cpu::Gemm part{rows,
                         right - left,
                         depth,
                         packs_a ? pack_a(from(g.a, i, p), rows, depth, workspace.a) : from(g.a, i, p),
                         {},
                         p > 0 ? read_only(c) : from(g.bias, i, left),
                         c,
                         g.alpha,
                         p > 0 ? 1 : g.beta,
                         is_last ? g.activation : cpu::Activation::none};
    multiply_block(part, b, is_last && i + rows == bottom ? next : nullptr);
  }
}

HWY_NOINLINE inline void multiply_blocks(const cpu::Gemm& g, const Region& region, const cpu::Gemm* next,
                                         GemmWorkspace& workspace) {
  const auto [top, bottom, left, right] = region;
  // A row-major b needs no packing if it is small, or if it is read just once, a few rows at a time.
  const Index b_stride = std::abs(g.b.row_stride);
  const bool resident = b_stride * g.k <= resident_floats;
  const bool in_place = !g.packed_b && g.b.column_stride == 1 && (resident || g.m <= tile_rows);
  const Index limit = in_place && !resident ? HWY_MAX(resident_floats / b_stride, streaming_depth) : max_depth;
  const Index depth = even_block(g.k, HWY_MIN(limit, max_depth));

  // If a has few rows, each packed block of b is used only briefly, so the block is made small enough to stay in L1.
  constexpr Index unit = HWY_MAX(tile_columns, panel_columns);
  const Index capacity = g.m <= 2 * Index{tile_rows} && !g.packed_b ? resident_floats : block_floats;
  Index units = ceil_div(right - left, unit);
  if (units * unit * depth > capacity) units = even_block(units, HWY_MAX(1, capacity / unit / depth));

  for (Index p = 0; p < g.k; p += depth) {
    const Index steps = HWY_MIN(depth, g.k - p);
    for (Index j = left, end = 0; j < right; j = end) {
      end = HWY_MIN(j + units * unit, right);
      Panels b{workspace.b, panel_columns, steps * panel_columns};
      if (g.packed_b) {
        b = {g.packed_b + j * g.k + p * panel_columns, panel_columns, g.k * panel_columns};
      } else if (in_place && right - j >= lanes) {  // Only whole vectors can be read in place.
        b = {from(g.b, p, j).data, g.b.row_stride, panel_columns};
        end = right - (right - j) % lanes;
      } else {
        pack_b(from(g.b, p, j), steps, end - j, workspace.b);
      }
      multiply_steps(g, {top, bottom, j, end}, p, steps, b, end == right ? next : nullptr, workspace);
    }
  }
}

/// With k = 0 every sum is empty, and a and b may be null.
HWY_NOINLINE inline void store_bias(const cpu::Gemm& g, const Region& region) {
  const Epilogue out = epilogue_of(g);
  for (Index i = region.top; i < region.bottom; ++i) {
    for (Index j = region.left; j < region.right; j += lanes)
      out.store(floats, hn::Zero(floats), i, j, region.right - j);
  }
}

inline std::size_t multiply_small(std::span<const cpu::Gemm> group) {
  for (const cpu::Gemm& g : group) {
    const bool is_one_block =
        g.k > 0 && g.k <= max_depth && g.n > 0 && g.k * g.n <= block_floats && g.a.column_stride == 1;
    if (!g.packed_b || !is_one_block) return &g - group.data();
    multiply_block(g, {g.packed_b, panel_columns, g.k * panel_columns}, &g == &group.back() ? nullptr : &g + 1);
  }
  return group.size();
}

inline void multiply(const cpu::Gemm& g, const Region& region, const cpu::Gemm* next, GemmWorkspace& workspace) {
  if (g.k > 0 && !suits_dots(g)) return multiply_blocks(g, region, next, workspace);
  g.k > 0 ? multiply_dots(g, region) : store_bias(g, region);
  finish_activation(g.activation, from(g.c, region.top, region.left), region.bottom - region.top,
                    region.right - region.left);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
