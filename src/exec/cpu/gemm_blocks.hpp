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

#include <cstdlib>
#include <type_traits>

#include "exec/cpu/gemm_dot.hpp"
#include "exec/cpu/gemm_pack.hpp"
#include "exec/cpu/gemm_rows.hpp"
#include "exec/cpu/gemm_tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// Half of a typical L2: 256 KiB, or 512 KiB on processors with AVX-512.
constexpr Index block_floats = std::extent_v<decltype(GemmWorkspace::b)> / (lanes >= 16 ? 1 : 2);

/// This many floats stay in L1, beside the other operands.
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
  const bool is_f32 = g.dtype == DType::f32;
  const bool is_cheap =
      g.m <= (is_f32 ? tile_rows : widening_rows) || (is_f32 && std::abs(g.b.row_stride) * g.k <= resident_floats);
  return g.b.column_stride == 1 && is_cheap ? Source::rows : Source::copied;
}

/// How a region of a product is divided into blocks. Only `source` and `depth` affect rounding, and they do not depend
/// on the region.
struct Blocking {
  HWY_INLINE Blocking(const GemmJob& g, const Region& region)
      : source(source_of(g)),
        depth(slab_depth(g.k)),
        rows(region.bottom - region.top),
        columns(region.right - region.left) {
    const bool is_far = source == Source::columns
                            ? g.a.column_stride != 1
                            : std::abs(g.a.column_stride) * depth > resident_floats && columns > 2 * tile_columns;
    copies_a = g.k > 0 && (g.dtype != DType::f32 || g.gather || is_far);
    copies_c = g.dtype != DType::f32 || g.scatter || g.row_weights;

    if (source == Source::columns) {
      depth = even_block(g.k, block_floats / 32, line_floats);
    } else if (source == Source::rows) {
      const Index stride = std::abs(g.b.row_stride);
      if (stride * depth > resident_floats) depth = even_block(g.k, HWY_MAX(resident_floats / stride, streaming_depth));
    } else {
      // If a has few rows, each block of b is used only briefly, so a copy is made small enough to stay in L1.
      const Index capacity = g.m <= 2 * Index{tile_rows} && source != Source::packed ? resident_floats : block_floats;
      if (round_up(columns, unit) * depth > capacity) limit_columns(HWY_MAX(capacity / unit / depth, 1) * unit);
    }
    if (copies_c) {
      limit_columns(std::extent_v<decltype(GemmWorkspace::bias)>);
      // The sums of all the block's rows wait in the workspace for the next steps of k.
      constexpr Index room = std::extent_v<decltype(GemmWorkspace::sums)>;
      if (depth < g.k && rows * columns > room)
        rows = even_block(rows, room / columns / tile_rows * tile_rows, tile_rows);
    }

    // Copies, narrow edge tiles and an activation all come back to rows, so then a few rows are done at a time.
    const bool comes_back = copies_a || copies_c || columns % tile_columns != 0 || g.activation > cpu::Activation::relu;
    few_rows = comes_back ? GemmWorkspace::rows : rows;
  }

  /// Blocks start at multiples of this many columns.
  static constexpr Index unit = HWY_MAX(tile_columns, panel_columns);

  HWY_INLINE void limit_columns(Index limit) { columns = even_block(columns, limit, unit); }

  Source source;
  Index depth, rows, columns, few_rows;
  /// Whether the kernels work on copies of a and of c.
  bool copies_a, copies_c;
};

/// With k = 0 every sum is empty, and a and b may be null.
HWY_NOINLINE inline void store_bias(const cpu::Gemm& g) {
  const Epilogue out = epilogue_of(g);
  for (Index i = 0; i < g.m; ++i) {
    for (Index j = 0; j < g.n; j += lanes) out.store(floats, hn::Zero(floats), i, j, g.n - j);
  }
}

/// Returns b[steps, columns], from element (p, j) on, in a form that the tiles can read.
HWY_INLINE Panels panels_of(const GemmJob& g, Source source, Index p, Index j, Index steps, Index columns,
                            float* copy) {
  const Panels copied{copy, DType::f32, panel_columns, steps * panel_columns};
  if (g.packed_b) {
    const void* packed = advanced(g.packed_b, packed_offset(g.n, p, j, steps), g.dtype);
    if (source == Source::packed) return {packed, g.dtype, panel_columns, steps * panel_columns};
    load_rows(g.dtype, {packed}, nullptr, 1, steps * round_up(columns, panel_columns), copy, 0);
    return copied;
  }
  const cpu::Matrix<const void> b = from(g.b, p, j, g.dtype);
  if (source != Source::copied) return {b.data, g.dtype, b.row_stride, panel_columns};
  for_dtype(g.dtype, pack_panels<float, float>, pack_panels<BFloat16, float>, pack_panels<Float16, float>)(
      b, steps, columns, copy);
  return copied;
}

/// Adds the terms for the steps of k from `p` on to one block of c.
HWY_INLINE void multiply_block(const GemmJob& g, const Blocking& blocking, const Region& region, Index p, Source source,
                               const GemmJob* next, GemmWorkspace& workspace) {
  const auto [top, bottom, left, right] = region;
  const Index steps = HWY_MIN(blocking.depth, g.k - p), columns = right - left;
  const bool is_last = p + steps == g.k;
  Block block;
  block.b = panels_of(g, source, p, left, steps, columns, workspace.b);
  block.next_b = block.next_b_end = 0;
  block.pace = line_bytes / 2;
  if (next) {
    block.next_b = reinterpret_cast<std::uintptr_t>(next->packed_b ? next->packed_b : next->b.data);
    block.next_b_end = block.next_b + HWY_MIN(next->k * next->n, block_floats / 2) * bytes_of(g.dtype);
  }

  cpu::Gemm& part = block.g;
  part.n = columns;
  part.k = steps;
  part.alpha = g.alpha;
  part.beta = p > 0 ? 1 : g.beta;
  part.activation = is_last ? g.activation : cpu::Activation::none;
  const Tiling tiling(columns);
  for (Index i = top; i < bottom; i += part.m) {
    const Index remaining = bottom - i, few = blocking.few_rows;
    // The last two parts share their rows, so that neither is left with very few.
    part.m = remaining <= few ? remaining : remaining < few + tile_rows ? few - tile_rows : few;

    const cpu::Matrix<const void> a = from(g.a, g.gather ? 0 : i, p, g.dtype);
    if (blocking.copies_a) {
      // Long rows are padded, so that they fall in different cache sets.
      part.a = load_rows(g.dtype, a, g.gather ? g.gather + i : nullptr, part.m, steps,
                         source == Source::columns ? workspace.b : workspace.a,
                         steps % 256 == 0 ? steps + line_floats : steps);
    } else {
      part.a = matrix_cast<const float>(a);
    }

    float* const sums = workspace.sums + (steps < g.k && blocking.copies_c ? (i - top) * columns : 0);
    part.c = blocking.copies_c ? cpu::Matrix<float>{sums, columns, 1} : from(matrix_cast<float>(g.c), i, left);
    const cpu::Matrix<const void> bias = from(g.bias, i, left, g.dtype);
    if (p > 0) {
      part.bias = read_only(part.c);  // Earlier steps have left their sums there.
    } else if (g.dtype == DType::f32) {
      part.bias = matrix_cast<const float>(bias);
    } else if (!bias.data || g.beta == 0) {
      part.bias = {};
    } else if (bias.row_stride != 0) {
      part.bias = load_rows(g.dtype, bias, nullptr, part.m, columns, sums, columns);
    } else if (i == top) {
      part.bias = load_rows(g.dtype, bias, nullptr, 1, columns, workspace.bias, 0);
    }

    if (steps <= 0) {
      store_bias(part);
    } else if (source == Source::columns) {
      multiply_dots(part, g.dtype, from(g.b, p, left, g.dtype));
    } else {
      block.next_a = next && part.m == remaining ? addresses_of(next->a, 0, 0, g.dtype)
                                                 : addresses_of(g.a, i + part.m, p, g.dtype);
      block.later_a = addresses_of(g.a, i + (blocking.copies_a ? part.m : tile_rows), p, g.dtype);
      block.result = addresses_of(g.c, i, left, g.c_dtype);
      multiply_rows(block, tiling, 0, part.m);
    }
    finish_activation(part.activation, part.c, part.m, columns);
    if (is_last && blocking.copies_c) store_rows(g, {i, i + part.m, left, right}, sums);
  }
}

inline void multiply(const GemmJob& g, const Region& region, const GemmJob* next, GemmWorkspace& workspace) {
  const Blocking blocking(g, region);
  for (Index left = region.left, right = 0; left < region.right; left = right) {
    right = HWY_MIN(left + blocking.columns, region.right);
    Source source = blocking.source;
    if (source == Source::rows) {  // Only whole vectors can be read in place.
      if (right - left < lanes)
        source = Source::copied;
      else
        right -= (right - left) % lanes;
    }
    for (Index top = region.top; top < region.bottom; top += blocking.rows) {
      const Index bottom = HWY_MIN(top + blocking.rows, region.bottom);
      Index p = 0;
      do {
        const bool is_last = p + blocking.depth >= g.k && bottom == region.bottom && right == region.right;
        multiply_block(g, blocking, {top, bottom, left, right}, p, source, is_last ? next : nullptr, workspace);
        p += blocking.depth;
      } while (p < g.k);
    }
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
