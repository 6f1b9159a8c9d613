// The micro-kernel: a tile of c stays in registers while scalars of a multiply rows of b.
#if defined(WEFT_GEMM_TILE_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_TILE_HPP
#undef WEFT_GEMM_TILE_HPP
#else
#define WEFT_GEMM_TILE_HPP
#endif

#include <utility>

#include "exec/cpu/gemm_epilogue.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// The width, in vectors, of the widest tile that leaves registers for a row of b and a scalar of a. The tile is 6 x 2
/// with 16 registers, and 6 x 4 with 32.
inline constexpr int tile_vectors = (vector_registers - 1) / (tile_rows + 1);
inline constexpr Index tile_columns = tile_vectors * lanes;

/// Whether the last three vectors of a row may form one tile. Two tiles would be slower, because a tile that is one
/// vector wide stalls on its loads.
inline constexpr bool ends_in_threes = tile_vectors == 2 && tile_columns == panel_columns;

/// Up to this many rows, it is faster for each tile to widen b than to widen a copy of b once. Widening is cheapest
/// with AVX2, where it runs beside the FMAs.
inline constexpr Index widening_rows = lanes == 8 ? 32 : lanes == 1 ? 0 : 4;

/// Whether tiles of this shape take a b of halves. Tiles of three have no register to spare.
template <int Rows, int Vectors>
inline constexpr bool widens = Rows <= widening_rows && !(ends_in_threes && Vectors == 3);

/// A block of b, either packed or in place. Whole vectors can be read from the block, even at its edge.
struct Panels {
  const void* data;
  DType dtype;
  /// In bytes.
  Index row_stride, panel_stride;
};

/// The addresses of a matrix of any dtype, for prefetching. They are right if the matrix has contiguous rows.
struct Addresses {
  std::uintptr_t start;
  Index row_bytes, item_bytes;

  HWY_INLINE std::uintptr_t at(Index i, Index j) const { return start + i * row_bytes + j * item_bytes; }
};

/// Returns the addresses of the submatrix that starts at element (i, j), which may be outside the matrix.
template <class Void>
HWY_INLINE Addresses addresses_of(const cpu::Matrix<Void>& matrix, Index i, Index j, DType dtype) {
  const Addresses whole{reinterpret_cast<std::uintptr_t>(matrix.data), matrix.row_stride * bytes_of(dtype),
                        bytes_of(dtype)};
  return {whole.at(i, j), whole.row_bytes, whole.item_bytes};
}

struct RowAddresses {
  Addresses a, c;
};

/// A contiguous range of addresses that is prefetched bit by bit. It is read as several parts side by side, because a
/// core draws more from memory if it reads several pages at once.
struct Stream {
  static constexpr int parts = 4;

  /// Prefetches the next `count` cache lines of each part.
  HWY_INLINE void fetch(Index count) {
    for (const std::uintptr_t stop = HWY_MIN(at + count * line_bytes, end); at < stop; at += line_bytes) {
      WEFT_UNROLL
      for (int part = 0; part < parts; ++part) prefetch_far(at + part * part_bytes);
    }
  }

  /// The position in the first part, and that part's end.
  std::uintptr_t at, end;
  Index part_bytes;
};

/// A product of a[m, k] and b[k, n] as the kernels take it, and what to prefetch while computing it.
struct Block {
  Index m, n, k;
  /// How many steps of k the unrolled loop may take.
  Index by_fours;
  cpu::Matrix<const float> a;
  Panels b;
  Epilogue out;
  /// Whether to prefetch rows of a and c. Each strip but the last prefetches the rows of `own` that are a strip further
  /// down, and the last prefetches the first rows of `next`.
  bool fetches_rows;
  RowAddresses own, next;
  /// What is left to prefetch of the next block of b.
  Stream next_b;
  /// How many lines of each part to prefetch while a tile takes `line_floats` steps through one panel.
  Index pace;
};

/// Prefetches the cache line at `address` in each of several rows.
template <int Rows>
HWY_INLINE void prefetch_rows(std::uintptr_t address, Index row_bytes) {
  WEFT_UNROLL
  for (int row = 0; row < Rows; ++row, address = opaque(address + row_bytes)) prefetch_far(address);
}

/// sum += x y. When registers are scarce, GCC must be kept from putting the result in a factor's register, because GCC
/// then moves and spills the sums to get them back into their own registers.
template <bool AreRegistersShort>
HWY_INLINE void accumulate(Vector& sum, Vector x, Vector y) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_CLANG
  if constexpr (AreRegistersShort) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
    return;
  }
#endif
  sum = hn::MulAdd(x, y, sum);
}

/// The positions of a tile in a and b. Its sum t is vector `t % Vectors` of row `t / Vectors`.
template <int Rows, int Vectors>
struct Tile {
  static constexpr int panels = ceil_div(Vectors * lanes, panel_columns);
  using Sums = Vector[Rows * Vectors];

  /// Adds the products for the step of k that is `ahead` steps beyond the current positions.
  template <class B>
  HWY_INLINE void add_products(Sums& sum, int ahead) {
    Vector y[Vectors];
    // Otherwise GCC would compute each row's address in a register of its own.
    p = opaque(p);
    WEFT_UNROLL
    for (int t = 0; t < Rows * Vectors; ++t) {
      const int column = t % Vectors * lanes;
      if (t < Vectors)
        y[t % Vectors] = load_whole(floats, reinterpret_cast<const B*>(b[column / panel_columns]) +
                                                ahead * panel_columns + column % panel_columns);
      accumulate<(Rows > 1 && Vectors > 1)>(sum[t], all((a[t / Vectors] + ahead)[p]), y[t % Vectors]);
    }
  }

  HWY_INLINE void advance(Index a_floats, Index b_bytes) {
    p += a_floats;
    WEFT_UNROLL
    for (const char*& panel : b) panel = opaque(panel + b_bytes);
  }

  /// Takes all steps of k. Each time that the tile starts on a cache line of its rows of a, it prefetches the same line
  /// of `next_a`, whose rows are too short for the hardware prefetcher.
  template <class B>
  HWY_INLINE void step_through(Sums& sum, Block& block, const Addresses* next_a, Index top) {
    // Unrolling costs compile time, so it is kept for the kernels that do most of the work.
    constexpr bool unrolls = std::is_same_v<B, float> ? lanes > 1 : lanes >= 8 && Vectors >= tile_vectors;
    while (unrolls && p < block.by_fours) {
      Index stop = block.by_fours;
      if (next_a) {
        prefetch_rows<Rows>(next_a->at(top, p), next_a->row_bytes);
        stop = HWY_MIN(p + line_floats, stop);
      }
      if (block.next_b.at < block.next_b.end) {
        block.next_b.fetch(block.pace * panels);
        stop = HWY_MIN(p + line_floats, stop);
      }
      do {
        WEFT_UNROLL
        for (int ahead = 0; ahead < 4; ++ahead) add_products<B>(sum, ahead);
        advance(4, 4 * panel_columns * sizeof(B));
      } while (p != stop);
    }
    for (Index count = block.k - p; count > 0; --count) {
      add_products<B>(sum, 0);
      advance(block.a.column_stride, block.b.row_stride);
    }
  }

  const float* const (&a)[Rows];
  /// The position in each row of a.
  Index p = 0;
  const char* b[panels] = {};
};

/// Computes the tiles that start in a region, strip by strip. A tile must start at the start of a panel or lie within
/// one panel. The processor overlaps the end of one tile with the start of the next only if few instructions lie
/// between them, so these loops are part of the kernel.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(Block& block, Index top, Index bottom, Index left, Index right) {
  constexpr Index width = Vectors * lanes;
  for (Index i = top; i < bottom; i += Rows) {
    const float* strip[Rows] = {block.a.data + i * block.a.row_stride};
    WEFT_UNROLL
    for (int row = 1; row < Rows; ++row) strip[row] = opaque(strip[row - 1] + block.a.row_stride);
    const bool is_last = i + Rows == block.m;
    const RowAddresses& later = is_last ? block.next : block.own;
    const Index below = is_last ? 0 : i + Rows;
    for (Index j = left; j < right; j += width) {
      const Addresses* next_a = nullptr;
      if (Rows > 2 && block.fetches_rows) {
        WEFT_UNROLL
        for (Index column = 0; column < width; column += line_floats)
          prefetch_rows<Rows>(later.c.at(below, j + column), later.c.row_bytes);
        // Only the last tile of a strip prefetches a, which could otherwise evict the strip.
        if (j + width >= right) next_a = &later.a;
      }

      Tile<Rows, Vectors> tile{strip};
      const auto column = static_cast<std::size_t>(j);
      tile.b[0] =
          static_cast<const char*>(block.b.data) + static_cast<Index>(column / panel_columns) * block.b.panel_stride;
      if (tile_columns < panel_columns) tile.b[0] += column % panel_columns * bytes_of(block.b.dtype);
      WEFT_UNROLL
      for (int panel = 1; panel < tile.panels; ++panel) tile.b[panel] = tile.b[panel - 1] + block.b.panel_stride;

      Vector sum[Rows * Vectors];
      const Vector zero = new_zero(floats);
      WEFT_UNROLL
      for (Vector& value : sum) value = zero;
      if (!widens<Rows, Vectors> || HWY_LIKELY(block.b.dtype == DType::f32)) {
        tile.template step_through<float>(sum, block, next_a, below);
      } else if (block.b.dtype == DType::bf16) {
        tile.template step_through<BFloat16>(sum, block, next_a, below);
      } else {
        tile.template step_through<Float16>(sum, block, next_a, below);
      }
      store_tile<Rows, Vectors>(floats, block.out, sum, i, j, block.n - j - (Vectors - 1) * lanes);
    }
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
