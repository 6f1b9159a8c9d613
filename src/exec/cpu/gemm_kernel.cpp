// One product on one thread, compiled once for each instruction set.
//
// A block of b is packed to stay in L2. Strips of a, read where they lie, pass over it and stay in L1 meanwhile, so
// a and c both stream along their rows.
#include "exec/cpu/gemm_kernel.hpp"

#include <cstdlib>
#include <memory>
#include <vector>

// Left out: targets that add nothing for f32 (those after AVX-512, and SSSE3), and those whose vectors have no size
// at compile time and so cannot form a register tile.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "exec/cpu/gemm_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "exec/cpu/gemm_dot.hpp"
#include "exec/cpu/gemm_pack.hpp"
#include "exec/cpu/gemm_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// A strip of a this deep takes 12 KiB of L1.
constexpr Index max_depth = 512;

/// Half of a typical L2: 256 KiB, or 512 KiB on processors with AVX-512.
constexpr Index block_floats = Index{lanes >= 16 ? 128 : 64} * 1024;

/// A b that spans no more than this stays in L1 as it lies.
constexpr Index resident_floats = 4096;

/// As many long rows as hardware prefetchers follow at once.
constexpr Index streaming_depth = 8;

/// A longer burst of prefetches would stall the tile that issues it.
constexpr Index max_prefetch_rate = 4;

struct Scratch {
  alignas(64) float b[block_floats];
  float a[tile_rows * max_depth];
};

Scratch& thread_scratch() {
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  return *scratch;
}

/// The size of the fewest equal blocks of at most `limit` that cover `size`, so that the last is no sliver.
HWY_INLINE Index even_block(Index size, Index limit) {
  return size <= limit ? size : ceil_div(size, ceil_div(size, limit));
}

/// Adds the steps [p, p + depth) of k to a region whose part of b fits the scratch space or is read in place.
HWY_INLINE void multiply_block(const cpu::Gemm& g, const Region& region, Index p, Index depth, bool packs_b,
                               Scratch& scratch) {
  const auto [top, bottom, left, right] = region;
  const Index columns = right - left;
  const cpu::Matrix<const float> b = from(g.b, p, left);
  if (packs_b) pack_b(b, depth, columns, scratch.b);
  const Panels panels = packs_b ? Panels{scratch.b, tile_columns, depth} : Panels{b.data, b.row_stride, 1};

  const bool packs_a = std::abs(g.a.column_stride) * depth > resident_floats && columns > 2 * tile_columns;
  const bool prefetches = bottom - top > 4 * Index{tile_rows} && g.a.column_stride == 1 && depth >= 2 * line_floats;
  const Index prefetch_rate = prefetches ? HWY_MIN(ceil_div(depth, columns), max_prefetch_rate) : 0;

  for (Index i = top; i < bottom;) {
    // The last two strips share their rows, as a low tile has too few sums to hide the latency of FMA.
    const Index rest = bottom - i;
    const Index rows = rest <= tile_rows ? rest : HWY_MIN(tile_rows, ceil_div(rest, 2));
    Strip strip{from(g.a, i, p), panels, depth, columns, prefetch_rate, epilogue_of(g, i, left)};
    if (packs_a) strip.a = pack_a(strip.a, rows, depth, scratch.a);
    if (p > 0) {  // The earlier steps have left their result in c.
      strip.out.bias = {strip.out.c.data, g.c.row_stride, g.c.column_stride};
      strip.out.beta = 1;
    }
    multiply_strip(strip, rows);
    i += rows;
  }
}

HWY_NOINLINE void multiply_blocks(const cpu::Gemm& g, const Region& region) {
  const auto [top, bottom, left, right] = region;
  // Row-major b needs no packing if it is small, or if it is used just once and streams past a few rows at a time.
  const Index b_stride = std::abs(g.b.row_stride);
  const bool resident = b_stride * g.k <= resident_floats;
  const bool in_place = g.b.column_stride == 1 && (resident || g.m <= tile_rows);
  const Index limit = in_place && !resident ? HWY_MAX(resident_floats / b_stride, streaming_depth) : max_depth;
  const Index depth = even_block(g.k, HWY_MIN(limit, max_depth));

  // With few rows a packed panel is used up at once, and best stays in L1.
  const Index capacity = g.m <= 2 * Index{tile_rows} ? resident_floats : block_floats;
  Index panels = ceil_div(right - left, tile_columns);
  if (panels * tile_columns * depth > capacity)
    panels = even_block(panels, HWY_MAX(1, capacity / tile_columns / depth));

  Scratch& scratch = thread_scratch();
  for (Index p = 0; p < g.k; p += depth) {
    for (Index j = left; j < right;) {
      const bool packs_b = !in_place || right - j < lanes;  // Only whole vectors can be read in place.
      const Index end = packs_b ? HWY_MIN(j + panels * tile_columns, right) : right - (right - j) % lanes;
      multiply_block(g, {top, bottom, j, end}, p, HWY_MIN(depth, g.k - p), packs_b, scratch);
      j = end;
    }
  }
}

/// With k = 0 every sum is empty, and a and b may be null.
HWY_NOINLINE void store_bias(const cpu::Gemm& g, const Region& region) {
  const Epilogue out = epilogue_of(g);
  for (Index i = region.top; i < region.bottom; ++i) {
    for (Index j = region.left; j < region.right; j += lanes)
      out.store(floats, hn::Zero(floats), i, j, region.right - j);
  }
}

void multiply(const cpu::Gemm& g, const Region& region) {
  if (g.k <= 0) return store_bias(g, region);
#if HWY_TARGET != HWY_SCALAR
  if (suits_dots(g)) return multiply_dots(g, region);
#endif
  multiply_blocks(g, region);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::inline v1::detail {

// Highway's own dispatch is steered through a global, which would affect other threads and other libraries.
std::span<const GemmKernel> gemm_kernels() {
  static const std::vector<GemmKernel> kernels = [] {
    std::vector<GemmKernel> found;
    const std::int64_t supported = hwy::SupportedTargets();
    const auto offer = [&](std::int64_t target, decltype(GemmKernel::multiply) multiply) {
      if (multiply && (supported & target) && target < HWY_STATIC_TARGET)
        found.push_back({hwy::TargetName(target), multiply});
    };
    offer(HWY_AVX3, HWY_CHOOSE_AVX3(multiply));
    offer(HWY_AVX2, HWY_CHOOSE_AVX2(multiply));
    offer(HWY_SSE4, HWY_CHOOSE_SSE4(multiply));
    offer(HWY_NEON, HWY_CHOOSE_NEON(multiply));
    found.push_back({hwy::TargetName(HWY_STATIC_TARGET), &HWY_STATIC_DISPATCH(multiply)});
    return found;
  }();
  return kernels;
}

}  // namespace weft::inline v1::detail
#endif
