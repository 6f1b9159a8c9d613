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

/// A contiguous range of addresses that is prefetched bit by bit. A core draws more from memory if it reads several
/// pages at once, so a range that is needed soon is read as `fast_parts` parts, side by side.
struct Stream {
  static constexpr int fast_parts = 4;

  /// The position in the first part, and that part's end.
  std::uintptr_t at, end;
  /// The size of a part in bytes, or 0 if the range is not divided.
  Index part;
  /// How far the position advances while a tile takes four steps through one panel. At most a cache line.
  Index pace;
};

/// A product of a[m, k] and b[k, n] as the kernels take it, and what to prefetch while computing it.
struct Block {
  Index m, n, k;
  /// How many steps of k the unrolled loop may take.
  Index by_fours;
  cpu::Matrix<const float> a;
  Panels b;
  Epilogue out;
  /// The strip of a that starts at row i prefetches `later_a` from row i on, but the last strip prefetches `next_a`.
  Addresses later_a, next_a;
  /// The tile that starts at element (i, j) prefetches a tile of `later_c` from there on.
  Addresses later_c;
  /// What is left to prefetch of the next block of b.
  Stream next_b;
};

/// Evenly spaced addresses. One base register can address three of them, given the stride in another register.
template <int Count>
struct Spaced {
  HWY_INLINE Spaced(const void* first, Index bytes_apart) : stride(opaque(bytes_apart)) {
    WEFT_UNROLL
    for (int i = 0; i < Count; i += 3) bases[i / 3] = static_cast<const char*>(first) + i * stride;
  }

  template <class T>
  HWY_INLINE const T* at(int i) const {
    return reinterpret_cast<const T*>(bases[i / 3] + i % 3 * stride);
  }
  HWY_INLINE void advance(Index bytes) {
    WEFT_UNROLL
    for (const char*& base : bases) base = opaque(base + bytes);
    stride = opaque(stride);
  }

  const char* bases[(Count + 2) / 3];
  Index stride;
};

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
    a.stride = opaque(a.stride);
    WEFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      WEFT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int column = v * lanes;
        if (i == 0)
          y[v] = load_whole(floats,
                            b.template at<B>(column / panel_columns) + ahead * panel_columns + column % panel_columns);
        accumulate<(Rows > 1 && Vectors > 1)>(sum[i * Vectors + v], all(a.template at<float>(i)[ahead]), y[v]);
      }
    }
  }

  /// Takes `count` steps, a multiple of four, through contiguous rows of a and packed panels of b. Each iteration
  /// prefetches a cache line from one or two rows of `next_a`, since those rows are too short for the hardware
  /// prefetcher.
  template <class B>
  HWY_INLINE void step_by_fours(Sums& sum, Index count, const Addresses* next_a, Stream& next_b) {
    for (Index p = 0; p < count; p += 4) {
      if (Rows > 2 && next_a) {
        const std::uintptr_t row = next_a->at((p & 12) / (Rows > 4 ? 2 : 4), p);
        prefetch_far(row);
        if (Rows > 4) prefetch_far(row + next_a->row_bytes);
      }
      if (next_b.part != 0) {
        WEFT_UNROLL
        for (int panel = 0; panel < panels; ++panel, next_b.at = opaque(next_b.at + next_b.pace)) {
          WEFT_UNROLL
          for (int part = 0; part < Stream::fast_parts; ++part) prefetch_far(next_b.at + part * next_b.part);
        }
      } else if (Rows > 2) {
        WEFT_UNROLL
        for (int panel = 0; panel < panels; ++panel, next_b.at = opaque(next_b.at + next_b.pace))
          prefetch_far(next_b.at);
      }
      WEFT_UNROLL
      for (int ahead = 0; ahead < 4; ++ahead) add_products<B>(sum, ahead);
      a.advance(4 * sizeof(float));
      b.advance(4 * panel_columns * sizeof(B));
    }
  }

  template <class B>
  HWY_INLINE void step_through(Sums& sum, const Block& block, const Addresses* next_a, Stream& next_b) {
    // Unrolling costs compile time, so it is kept for the kernels that do most of the work.
    constexpr bool unrolls = std::is_same_v<B, float> ? lanes > 1 : lanes >= 8 && Vectors >= tile_vectors;
    if constexpr (unrolls) step_by_fours<B>(sum, block.by_fours, next_a, next_b);
    for (Index p = unrolls ? block.by_fours : 0; p < block.k; ++p) {
      add_products<B>(sum, 0);
      a.advance(block.a.column_stride * Index{sizeof(float)});
      b.advance(block.b.row_stride);
    }
  }

  Spaced<Rows> a;
  Spaced<panels> b;
};

/// Computes the tiles that start in a region, strip by strip. A tile must start at the start of a panel or lie within
/// one panel. The processor overlaps the end of one tile with the start of the next only if few instructions lie
/// between them, so these loops are part of the kernel.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(Block& given, Index top, Index bottom, Index left, Index right) {
  constexpr Index width = Vectors * lanes;
  Stream next_b = given.next_b;
  for (Index i = top; i < bottom; i += Rows) {
    const float* const strip = given.a.data + i * given.a.row_stride;
    Addresses next_a = given.later_a;
    next_a.start += (i + Rows) * next_a.row_bytes;
    if (i + Rows == given.m) next_a = given.next_a;
    for (Index j = left; j < right; j += width) {
      const Block& block = *opaque(&given);
      if (Rows > 2) {
        const Spaced<Rows> later_c(reinterpret_cast<const void*>(block.later_c.at(i + Rows, j)),
                                   block.later_c.row_bytes);
        WEFT_UNROLL
        for (int row = 0; row < Rows; ++row) {
          WEFT_UNROLL
          for (Index column = 0; column < width; column += line_floats)
            prefetch(address_of(later_c.template at<float>(row), column));
        }
      }
      typename Tile<Rows, Vectors>::Sums sum;
      const Vector zero = new_zero(floats);
      WEFT_UNROLL
      for (Vector& value : sum) value = zero;
      const auto column = static_cast<std::size_t>(j);
      const Index within = tile_columns < panel_columns ? column % panel_columns * bytes_of(block.b.dtype) : 0;
      const char* const panel = static_cast<const char*>(block.b.data) +
                                static_cast<Index>(column / panel_columns) * block.b.panel_stride + within;
      Tile<Rows, Vectors> tile{{strip, block.a.row_stride * Index{sizeof(float)}}, {panel, block.b.panel_stride}};
      // Only the last tile of a strip prefetches a, which could otherwise evict the strip.
      const Addresses* const fetched = j + width >= right ? &next_a : nullptr;
      if (next_b.at >= block.next_b.end) next_b.part = next_b.pace = 0;
      if (!widens<Rows, Vectors> || HWY_LIKELY(block.b.dtype == DType::f32)) {
        tile.template step_through<float>(sum, block, fetched, next_b);
      } else if (block.b.dtype == DType::bf16) {
        tile.template step_through<BFloat16>(sum, block, fetched, next_b);
      } else {
        tile.template step_through<Float16>(sum, block, fetched, next_b);
      }
      const Block& done = *opaque(&given);
      store_tile<Rows, Vectors>(floats, done.out, sum, i, j, done.n - j - (Vectors - 1) * lanes);
    }
  }
  given.next_b.at = next_b.at;
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
