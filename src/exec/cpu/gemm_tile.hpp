// The micro-kernel: a tile of c stays in registers while scalars of a multiply rows of b.
#if defined(WEFT_GEMM_TILE_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_TILE_HPP
#undef WEFT_GEMM_TILE_HPP
#else
#define WEFT_GEMM_TILE_HPP
#endif

#include <array>
#include <utility>

#include "exec/cpu/gemm_vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// The widest tile that leaves registers for a row of b and a scalar of a: 6 x 2 of 16, 6 x 4 of 32.
inline constexpr int tile_vectors = (vector_registers - 1) / (tile_rows + 1);
inline constexpr Index tile_columns = tile_vectors * lanes;

/// A block of b as a row of panels, each `tile_columns` wide. It is readable in whole vectors, even at its edge.
struct Panels {
  const float* data;
  Index row_stride;
  Index column_step;  ///< The panel at column j starts at `data + j * column_step`.
};

/// Up to `tile_rows` rows of a, times a block of b.
struct Strip {
  cpu::Matrix<const float> a;
  Panels b;
  Index depth, columns;
  Index prefetch_rate;  ///< Steps of k to prefetch from the next strip for each column computed, or 0.
  Epilogue out;
};

/// The epilogue of tiles that end within a vector or have unusual strides. `sums` is [rows, width].
static HWY_NOINLINE void store_edge(const Strip& strip, const float* sums, int rows, Index left, Index width) {
  const Epilogue out = strip.out;
  const Index columns = HWY_MIN(width, strip.columns - left);
  for (Index j = 0; j < columns; j += lanes) {
    for (Index i = 0; i < rows; ++i) {
      out.store(floats, hn::Load(floats, sums + i * width + j), i, left + j, columns - j);
    }
  }
}

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const Strip& strip, Vector (&sum)[Rows * Vectors], Index left) {
  constexpr int size = Rows * Vectors;
  const auto& [bias, c, alpha, beta] = strip.out;
  if (HWY_UNLIKELY(left + Vectors * lanes > strip.columns || c.column_stride != 1 ||
                   (bias.data && bias.column_stride != 1))) {
    HWY_ALIGN float sums[size * lanes];
    WEFT_UNROLL
    for (int t = 0; t < size; ++t) hn::Store(sum[t], floats, sums + t * lanes);
    return store_edge(strip, sums, Rows, left, Vectors * lanes);
  }
  if (alpha != 1) {
    WEFT_UNROLL
    for (Vector& value : sum) value = hn::Mul(value, hn::Set(floats, alpha));
  }
  if (bias.data) {
    const float* source = bias.data + left;
    WEFT_UNROLL
    for (int t = 0; t < size; ++t) {
      const Vector term = hn::LoadU(floats, source + t / Vectors * bias.row_stride + t % Vectors * lanes);
      sum[t] = hn::MulAdd(term, hn::Set(floats, beta), sum[t]);
    }
  }
  float* target = c.data + left;
  const Index stride = c.row_stride;
  WEFT_UNROLL
  for (int t = 0; t < size; ++t) hn::StoreU(sum[t], floats, target + t / Vectors * stride + t % Vectors * lanes);
}

/// Fetches a tile of c, and the tile's share of the next strip of a, whose rows are too short for the hardware to
/// notice.
template <int Rows>
HWY_INLINE void prefetch_for_tile(const Strip& strip, Index left, Index right) {
  for (Index j = left; j < right; j += line_floats) {
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) prefetch(strip.out.c.data, i * strip.out.c.row_stride + j + line_floats - 1);
  }
  const Index end = HWY_MIN(right * strip.prefetch_rate, strip.depth);
  for (Index p = left * strip.prefetch_rate; p < end; p += line_floats) {
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) prefetch(strip.a.data, (Rows + i) * strip.a.row_stride + p);
  }
}

/// Computes the tiles that start in columns [left, right). Sum t is vector `t % Vectors` of row `t / Vectors`.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const Strip& strip, Index left, Index right) {
  for (; left < right; left += Vectors * lanes) {
    Vector sum[Rows * Vectors];
    WEFT_UNROLL
    for (Vector& value : sum) value = hn::Zero(floats);

    if (strip.prefetch_rate > 0) prefetch_for_tile<Rows>(strip, left, left + Vectors * lanes);
    const float* b = strip.b.data + left * strip.b.column_step;
    HWY_UNROLL(2)
    for (Index p = 0; p < strip.depth; ++p) {
      const float* a = strip.a.data + p * strip.a.column_stride;
      const float* row = b + p * strip.b.row_stride;
      WEFT_UNROLL
      for (int t = 0; t < Rows * Vectors; ++t) {
        const Vector scalar = hn::Set(floats, a[t / Vectors * strip.a.row_stride]);
        sum[t] = hn::MulAdd(scalar, hn::LoadU(floats, row + t % Vectors * lanes), sum[t]);
      }
    }
    store_tile<Rows, Vectors>(strip, sum, left);
  }
}

template <int... Shapes>
constexpr auto tile_table(std::integer_sequence<int, Shapes...>) {
  return std::array{&multiply_tiles<Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>...};
}

HWY_INLINE void multiply_strip(const Strip& strip, Index rows) {
  // One or two rows need wider tiles to hide the latency of FMA, which an unpacked b allows.
  Index left = 0;
  if (rows <= 2 && strip.b.column_step == 1) {
    left = strip.columns - strip.columns % (8 * lanes);
    (rows == 1 ? multiply_tiles<1, 8> : multiply_tiles<2, 4>)(strip, 0, left);
  }
  static constexpr auto table = tile_table(std::make_integer_sequence<int, tile_rows * tile_vectors>());
  const auto* by_width = &table[(rows - 1) * tile_vectors];
  const Index vectors = ceil_div(strip.columns, lanes), rest = vectors % tile_vectors, edge = (vectors - rest) * lanes;
  if (left < edge) by_width[tile_vectors - 1](strip, left, edge);
  if (rest > 0) by_width[rest - 1](strip, edge, strip.columns);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
