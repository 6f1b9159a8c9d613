// Computes one product on one thread.
//
// A packed block of b stays in L2. It is multiplied by one strip of rows of a at a time, which stays in L1, so both a
// and c are accessed along their rows. The kernels take a and c as floats. They work in place where they can, and
// otherwise on copies of a few rows.
#if defined(WEFT_GEMM_BLOCKS_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_BLOCKS_HPP
#undef WEFT_GEMM_BLOCKS_HPP
#else
#define WEFT_GEMM_BLOCKS_HPP
#endif

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "exec/cpu/gemm_dot.hpp"
#include "exec/cpu/gemm_pack.hpp"
#include "exec/cpu/gemm_rows.hpp"
#include "exec/cpu/gemm_tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// This many floats stay in any L1, beside the other operands.
constexpr Index resident_floats = 4096;

/// The number of long rows that hardware prefetchers can follow at once.
constexpr Index streaming_depth = 8;

/// Where the kernels read b.
enum class Source {
  columns,  ///< In place, for dot products.
  rows,     ///< In place, for tiles.
  packed,   ///< In `packed_b`.
  widened,  ///< In the workspace, as f32 copies of the blocks of `packed_b`.
  copied,   ///< In the workspace, where each block is packed when it is needed.
};

HWY_INLINE Source source_of(const GemmJob& g) {
  if (g.packed_b) return g.dtype == DType::f32 || g.m <= widening_rows ? Source::packed : Source::widened;
  if (suits_dots(g)) return Source::columns;
  // A row-major b needs no packing if it is read just once, a few rows at a time, or if it stays in L1 as it is.
  const bool is_resident = g.dtype == DType::f32 && std::abs(g.b.row_stride) * g.k <= resident_floats;
  const bool is_read_once = g.m <= tile_rows && (g.dtype == DType::f32 || g.m <= widening_rows);
  return g.k > 0 && g.b.column_stride == 1 && (is_read_once || is_resident) ? Source::rows : Source::copied;
}

/// How a region of a product is divided into blocks. Only `source` and `depth` affect rounding, and they do not depend
/// on the region.
struct Blocking {
  Source source;
  Index rows, columns, depth;
  /// Whether the kernels work on copies of a and of c.
  bool copies_a = false, copies_c = false;
};

/// Whether the rows of an f32 a all fall in the same sets of L1, where they evict each other, and are read often enough
/// for a copy to pay.
HWY_INLINE bool is_crowded(const GemmJob& g) {
  return g.a.row_stride % 1024 == 0 && g.m > 2 * Index{tile_rows} && g.n >= 4 * tile_columns;
}

/// The most floats in a block of b. The block and the next one, which is prefetched meanwhile, take half of L2.
HWY_INLINE Index block_floats() {
  constexpr Index room = std::extent_v<decltype(GemmWorkspace::b)>;
  return std::clamp<Index>(cache_sizes().second / 4 / Index{sizeof(float)}, room / 8, room);
}

HWY_INLINE Blocking blocking_of(const GemmJob& g, const Region& region) {
  Blocking blocking{source_of(g), region.bottom - region.top, region.right - region.left, slab_depth(g.k)};
  auto& [source, rows, columns, depth, copies_a, copies_c] = blocking;
  const bool is_far = std::abs(g.a.column_stride) * depth > resident_floats && columns > 2 * tile_columns;
  copies_a = g.dtype != DType::f32 || g.gather || is_far || is_crowded(g) || g.k == 0;
  copies_c = g.dtype != DType::f32 || g.scatter || g.row_weights || (g.c.column_stride != 1 && g.n > 1);

  constexpr Index unit = HWY_MAX(tile_columns, panel_columns);
  if (source == Source::columns) {
    depth = even_block(g.k, std::extent_v<decltype(GemmWorkspace::b)> / 32, line_floats);
  } else if (source == Source::rows) {
    const Index stride = std::abs(g.b.row_stride);
    if (stride * depth > resident_floats) depth = even_block(g.k, HWY_MAX(resident_floats / stride, streaming_depth));
  } else {
    // If a has few rows, each block of b is used only briefly, so a copy is made small enough to stay in L1.
    const Index capacity = g.m <= 2 * Index{tile_rows} && source != Source::packed
                               ? cache_sizes().first / 2 / Index{sizeof(float)}
                               : block_floats();
    if (round_up(columns, unit) * depth > capacity)
      columns = even_block(columns, HWY_MAX(capacity / unit / depth, 1) * unit, unit);
  }
  if (copies_c) {
    columns = even_block(columns, std::extent_v<decltype(GemmWorkspace::bias)>, unit);
    // The sums of all the block's rows wait in the workspace for the next steps of k.
    constexpr Index room = std::extent_v<decltype(GemmWorkspace::sums)>;
    if (depth < g.k && rows * columns > room)
      rows = even_block(rows, room / columns / tile_rows * tile_rows, tile_rows);
  }
  return blocking;
}

/// Returns b[steps, columns], from element (p, j) on, in a form that the kernels can read.
HWY_INLINE Panels panels_of(const GemmJob& g, Source source, Index p, Index j, Index steps, Index columns,
                            float* copy) {
  const Index size = bytes_of(g.dtype);
  const Panels copied{copy, DType::f32, line_bytes, steps * line_bytes};
  if (source == Source::packed || source == Source::widened) {
    const void* packed = advanced(g.packed_b, packed_offset(g.n, p, j, steps), g.dtype);
    if (source == Source::packed) return {packed, g.dtype, panel_columns * size, steps * panel_columns * size};
    load_rows(g.dtype, {packed}, nullptr, 1, steps * round_up(columns, panel_columns), copy, 0);
    return copied;
  }
  const cpu::Matrix<const void> b = from(g.b, p, j, g.dtype);
  if (source == Source::columns) return {b.data, g.dtype, size, b.column_stride * size};
  if (source == Source::rows) return {b.data, g.dtype, b.row_stride * size, panel_columns * size};
  for_dtype(g.dtype, pack_panels<float, float>, pack_panels<BFloat16, float>, pack_panels<Float16, float>)(
      b, steps, columns, copy);
  return copied;
}

/// The operands of the next block, for prefetching.
struct Upcoming {
  RowAddresses rows;
  std::uintptr_t b;
  Index b_bytes;
};

/// Describes the block that starts at row `top` and column `left`, and takes the steps of k from `p` on.
HWY_INLINE Upcoming upcoming(const GemmJob& g, Index top, Index left, Index p, Index depth) {
  const Index steps = HWY_MIN(depth, g.k - p), size = bytes_of(g.dtype);
  const RowAddresses rows{addresses_of(g.a, top, p, g.dtype), addresses_of(g.c, top, left, g.c_dtype)};
  if (g.packed_b) {
    return {rows, reinterpret_cast<std::uintptr_t>(g.packed_b) + packed_offset(g.n, p, left, steps) * size,
            steps * round_up(g.n - left, panel_columns) * size};
  }
  // Of a b that is not packed, only the start is worth the guess that it is contiguous.
  return {rows, reinterpret_cast<std::uintptr_t>(g.b.data), left == 0 && p == 0 ? g.k * g.n * size : 0};
}

/// Makes the strips of a block share the prefetching of the next block's b.
HWY_INLINE void plan_prefetching(const GemmJob& g, Index rows, const Upcoming& next, Block& block) {
  // One or two rows of floats leave no time for prefetching, but then a tile reads several panels at once anyway. That
  // is enough if the panels lie in different pages.
  const bool fetches = rows > 2 || g.dtype != DType::f32 || block.k < 64;
  const Index own_bytes = block.k * round_up(block.n, panel_columns) * bytes_of(g.dtype);
  const Index part = fetches ? HWY_MIN(next.b_bytes, own_bytes) / Stream::parts : 0;
  block.next_b = {next.b, next.b + part, part};
  const Index lines = HWY_MIN(block.k, line_floats) * panel_columns * bytes_of(g.dtype) / line_bytes;
  const Index sharers = rows <= tile_rows ? 1 : rows <= 3 * Index{tile_rows} ? 2 : 4;
  block.pace = ceil_div(lines, sharers * Stream::parts);
  block.fetches_rows = !g.gather && !g.scatter;
}

HWY_INLINE void run_kernels(Source source, Block& block) {
  source == Source::columns ? multiply_dots(block) : multiply_tiled(block);
}

/// Adds the terms for the steps of k from `p` on to one block of c. Leaves in `block` what the kernels were given last.
HWY_INLINE void multiply_block(const GemmJob& g, const Blocking& blocking, const Region& region, Index p,
                               const Upcoming& next, GemmWorkspace& workspace, Block& block) {
  const auto [top, bottom, left, right] = region;
  const Index steps = HWY_MIN(blocking.depth, g.k - p), columns = right - left;
  block.n = columns;
  block.k = steps;
  block.b = panels_of(g, blocking.source, p, left, steps, columns, workspace.b);
  const bool is_dense =
      (blocking.copies_a || g.a.column_stride == 1) && block.b.row_stride == panel_columns * bytes_of(block.b.dtype);
  block.by_fours = is_dense ? steps & ~3 : 0;
  plan_prefetching(g, bottom - top, next, block);

  const bool is_last = p + steps == g.k, has_bias = p == 0 && g.bias.data && g.beta != 0;
  const cpu::Activation activation = is_last ? g.activation : cpu::Activation::none;
  Epilogue& out = block.out;
  out.alpha = g.alpha;
  out.beta = p > 0 ? 1 : g.beta;
  out.steps = (g.alpha != 1 ? Epilogue::scales : 0U) | (has_bias || p > 0 ? Epilogue::adds_bias : 0U) |
              (activation == cpu::Activation::relu ? Epilogue::applies_relu : 0U);

  // Copies and an activation come back to rows, so then a few rows are done at a time. Long rows stay in L1 only if
  // there are half as many.
  const bool copies_bias = has_bias && (g.dtype != DType::f32 || g.bias.column_stride != 1);
  const bool comes_back = blocking.copies_a || blocking.copies_c || copies_bias || activation > cpu::Activation::relu;
  constexpr Index few = GemmWorkspace::rows;
  for (Index i = top; i < bottom; i += block.m) {
    const Index remaining = bottom - i;
    const bool takes_half = steps + columns > 96 || remaining < few + few / 2;
    const Index rows = block.m = !comes_back || remaining <= few ? remaining : takes_half ? few / 2 : few;

    const cpu::Matrix<const void> a = from(g.a, g.gather ? 0 : i, p, g.dtype);
    float* const a_copy = blocking.source == Source::columns ? workspace.b : workspace.a;
    // Long rows are padded, so that they fall in different cache sets.
    block.a = blocking.copies_a ? load_rows(g.dtype, a, g.gather ? g.gather + i : nullptr, steps > 0 ? rows : 0, steps,
                                            a_copy, steps % 256 == 0 ? steps + line_floats : steps)
                                : matrix_cast<const float>(a);
    out.c = blocking.copies_c ? workspace.sums + (steps < g.k ? (i - top) * columns : 0)
                              : from(matrix_cast<float>(g.c), i, left).data;
    out.c_stride = blocking.copies_c ? columns : g.c.row_stride;

    // Earlier steps have left their sums in c, and a bias that the kernels cannot read is copied there.
    out.bias = out.c;
    out.bias_stride = out.c_stride;
    if (has_bias) {
      const cpu::Matrix<const void> bias = from(g.bias, i, left, g.dtype);
      if (!copies_bias) {
        out.bias = static_cast<const float*>(bias.data);
        out.bias_stride = bias.row_stride;
      } else if (bias.row_stride == 0 && blocking.copies_c) {
        if (i == top) load_rows(g.dtype, bias, nullptr, 1, columns, workspace.bias, 0);
        out.bias = workspace.bias;
        out.bias_stride = 0;
      } else {
        load_rows(g.dtype, bias, nullptr, rows, columns, out.c, out.c_stride);
      }
    }

    // The rows of a that were copied have been read already, so the strips prefetch the rows to copy next.
    const Index copied = blocking.copies_a ? rows : 0;
    block.own = {addresses_of(g.a, i + copied, p, g.dtype), addresses_of(g.c, i, left, g.c_dtype)};
    block.next = rows == remaining ? next.rows : upcoming(g, i + rows, left, p, steps).rows;
    run_kernels(blocking.source, block);
    finish_activation(activation, {out.c, out.c_stride, 1}, rows, columns);
    if (is_last && blocking.copies_c) store_rows(g, {i, i + rows, left, right}, out.c);
  }
}

inline void multiply(const GemmJob& g, const Region& region, const GemmJob* next, GemmWorkspace& workspace) {
  Blocking blocking = blocking_of(g, region);
  Upcoming last = upcoming(next ? *next : g, 0, 0, 0, max_depth);
  if (!next) last.b_bytes = 0;
  Block block;
  for (Index left = region.left, right = 0; left < region.right; left = right) {
    right = HWY_MIN(left + blocking.columns, region.right);
    // Only whole vectors can be read in place.
    if (blocking.source == Source::rows && right - left < lanes) blocking.source = Source::copied;
    if (blocking.source == Source::rows) right -= (right - left) % lanes;
    for (Index top = region.top; top < region.bottom; top += blocking.rows) {
      const Index bottom = HWY_MIN(top + blocking.rows, region.bottom), depth = blocking.depth;
      Index p = 0;
      do {
        const Upcoming after = p + depth < g.k          ? upcoming(g, top, left, p + depth, depth)
                               : bottom < region.bottom ? upcoming(g, bottom, left, 0, depth)
                               : right < region.right   ? upcoming(g, region.top, right, 0, depth)
                                                        : last;
        multiply_block(g, blocking, {top, bottom, left, right}, p, after, workspace, block);
        p += depth;
      } while (p < g.k);
    }
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
