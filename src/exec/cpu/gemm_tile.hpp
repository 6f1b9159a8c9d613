// The micro-kernel: a tile of c stays in registers while scalars of a multiply rows of b.
#if defined(WEFT_GEMM_TILE_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_TILE_HPP
#undef WEFT_GEMM_TILE_HPP
#else
#define WEFT_GEMM_TILE_HPP
#endif

#include "exec/cpu/gemm_epilogue.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// The width, in vectors, of the widest tile that leaves registers for a row of b and a scalar of a. The tile is 6 x 2
/// with 16 registers, and 6 x 4 with 32.
inline constexpr int tile_vectors = (vector_registers - 1) / (tile_rows + 1);
inline constexpr Index tile_columns = tile_vectors * lanes;

/// A block of b, either packed or in place. Whole vectors can be read from the block, even at its edge.
struct Panels {
  const void* data;
  DType dtype;
  Index row_stride, panel_stride;

  HWY_INLINE Index offset_of(std::size_t column) const {
    return static_cast<Index>(column / panel_columns) * panel_stride + static_cast<Index>(column % panel_columns);
  }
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

/// One block of a product, and what to prefetch while computing it. `g.b` and `g.packed_b` are ignored, and so is any
/// activation but relu.
struct Block {
  cpu::Gemm g;
  Panels b;
  /// The strip of a that starts at row i prefetches `later_a` from row i on, but the last strip prefetches `next_a`.
  Addresses later_a, next_a;
  /// Where the sums end up, which is not `g.c` if that is a buffer.
  Addresses result;
  /// The part of the next block of b that has not been prefetched yet. For each cache line of its own b that a tile
  /// reads, it advances `next_b` by `pace` bytes.
  std::uintptr_t next_b, next_b_end;
  Index pace;
};

template <int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const Addresses& c, Index top, Index left) {
  std::uintptr_t row = c.at(top, left);
  WEFT_UNROLL
  for (int i = 0; i < Rows; ++i, row = opaque(row + c.row_bytes)) {
    WEFT_UNROLL
    for (Index j = 0; j < Vectors * lanes; j += line_floats) prefetch(row + j * sizeof(float));
  }
}

/// Evenly spaced addresses. One base register can address three of them, given the stride in another register.
template <class T, int Count>
struct Spaced {
  HWY_INLINE Spaced(const T* first, Index apart) : stride(opaque(apart * Index{sizeof(T)})) {
    WEFT_UNROLL
    for (int i = 0; i < Count; i += 3) bases[i / 3] = reinterpret_cast<const char*>(first) + i * stride;
  }

  HWY_INLINE const T* operator[](int i) const { return reinterpret_cast<const T*>(bases[i / 3] + i % 3 * stride); }
  HWY_INLINE void advance(Index count) {
    WEFT_UNROLL
    for (const char*& base : bases) base = opaque(base + count * Index{sizeof(T)});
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

/// Adds the products for the step of k that is `Ahead` steps beyond the current positions of a and b. Sum t is vector
/// `t % Vectors` of row `t / Vectors`.
template <int Ahead, int Rows, int Vectors, class B, int PanelCount>
HWY_INLINE void add_products(Vector (&sum)[Rows * Vectors], const Spaced<float, Rows>& a,
                             const Spaced<B, PanelCount>& b) {
  WEFT_UNROLL
  for (int t = 0; t < Rows * Vectors; ++t) {
    const int column = t % Vectors * lanes;
    const Vector row = load_whole(floats, b[column / panel_columns] + Ahead * panel_columns + column % panel_columns);
    accumulate<(Rows > 1 && Vectors > 1)>(sum[t], all(a[t / Vectors][Ahead]), row);
  }
}

/// Computes one tile, which must start at the start of a panel or lie within one panel.
template <class B, int Rows, int Vectors>
HWY_INLINE void multiply_tile(Block& block, Index top, Index left) {
  const cpu::Gemm& g = block.g;
  Vector sum[Rows * Vectors];
  WEFT_UNROLL
  for (Vector& value : sum) value = hn::Zero(floats);
  if (Rows > 2) prefetch_tile<Rows, Vectors>(block.result, top, left);

  constexpr int panels = ceil_div(Vectors * lanes, panel_columns);
  Spaced<float, Rows> a(g.a.data + top * g.a.row_stride, g.a.row_stride);
  Spaced<B, panels> b(static_cast<const B*>(block.b.data) + block.b.offset_of(left), block.b.panel_stride);
  Index p = 0;
  // Where the strides along k are known, the loop is unrolled by four steps. Each iteration prefetches one cache line
  // from each of two rows of the next strip, since those rows are too short for the hardware prefetcher. A tile of one
  // or two rows does too little work to hide the prefetches, and skips them.
  if (g.a.column_stride == 1 && block.b.row_stride == panel_columns) {
    const bool is_last = top + Rows == g.m;
    const Addresses& next = is_last ? block.next_a : block.later_a;
    const std::uintptr_t next_a = next.at(is_last ? 0 : top, 0), next_stride = next.row_bytes, item = next.item_bytes;
    const Index pace = block.next_b < block.next_b_end ? block.pace : 0;
    std::uintptr_t next_b = block.next_b;
    for (const Index end = g.k - 3; p < end; p += 4) {
      if constexpr (Rows > 2) {
        const std::uintptr_t row = next_a + (p * item + (p & 12) / 2 * next_stride);
        prefetch(row);
        prefetch(row + next_stride);
        if (pace != 0) {
          WEFT_UNROLL
          for (std::size_t line = 0; line < panels * sizeof(B); ++line, next_b = opaque(next_b + pace))
            prefetch(next_b);
        }
      }
      add_products<0, Rows, Vectors>(sum, a, b);
      add_products<1, Rows, Vectors>(sum, a, b);
      add_products<2, Rows, Vectors>(sum, a, b);
      add_products<3, Rows, Vectors>(sum, a, b);
      a.advance(4);
      b.advance(4 * panel_columns);
    }
    block.next_b = next_b;
  }
  for (; p < g.k; ++p) {
    add_products<0, Rows, Vectors>(sum, a, b);
    a.advance(g.a.column_stride);
    b.advance(block.b.row_stride);
  }
  store_tile<Rows, Vectors>(*opaque(&g), sum, top, left);
}

/// Computes the tiles that start in a region, strip by strip. The processor overlaps the end of one tile with the start
/// of the next only if few instructions lie between them, so these loops are part of the kernel.
template <class B, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(Block& block, Index top, Index bottom, Index left, Index right) {
  for (Index i = top; i < bottom; i += Rows) {
    for (Index j = left; j < right; j += Vectors * lanes) multiply_tile<B, Rows, Vectors>(*opaque(&block), i, j);
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
