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
  const float* data;
  Index row_stride, panel_stride;

  HWY_INLINE Index offset_of(std::size_t column) const {
    return static_cast<Index>(column / panel_columns) * panel_stride + static_cast<Index>(column % panel_columns);
  }
};

/// One block of a product. `g.b` and `g.packed_b` are ignored, and so is any activation but relu.
struct Block {
  const cpu::Gemm& g;
  Panels b;
  /// What to prefetch while computing the block: the rows of a that follow the block's last strip, and the part of the
  /// next product's b that has not been prefetched yet.
  cpu::Matrix<const float> next_a;
  std::uintptr_t next_b, next_b_end;
};

/// Prefetches `Count` cache lines from `address` on, and advances `address` past them.
template <int Count>
HWY_INLINE void prefetch_lines(std::uintptr_t& address) {
  WEFT_UNROLL
  for (int line = 0; line < Count; ++line) prefetch(address + line * line_floats * sizeof(float));
  address += Count * line_floats * sizeof(float);
}

template <int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const cpu::Matrix<float>& c, Index top, Index left) {
  std::uintptr_t row = address_of(c.data, top * c.row_stride + left);
  WEFT_UNROLL
  for (int i = 0; i < Rows; ++i, row = opaque(row + c.row_stride * sizeof(float))) {
    WEFT_UNROLL
    for (Index j = 0; j < Vectors * lanes; j += line_floats) prefetch(row + j * sizeof(float));
  }
}

/// Evenly spaced addresses. One base register can address three of them, given the stride in another register.
template <int Count>
struct Spaced {
  HWY_INLINE Spaced(const float* first, Index floats_apart) : stride(opaque(floats_apart * Index{sizeof(float)})) {
    WEFT_UNROLL
    for (int i = 0; i < Count; i += 3) bases[i / 3] = reinterpret_cast<const char*>(first) + i * stride;
  }

  HWY_INLINE const float* operator[](int i) const {
    return reinterpret_cast<const float*>(bases[i / 3] + i % 3 * stride);
  }
  HWY_INLINE void advance(Index count) {
    WEFT_UNROLL
    for (const char*& base : bases) base = opaque(base + count * Index{sizeof(float)});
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
template <int Ahead, int Rows, int Vectors, int PanelCount>
HWY_INLINE void add_products(Vector (&sum)[Rows * Vectors], const Spaced<Rows>& a, const Spaced<PanelCount>& b) {
  WEFT_UNROLL
  for (int t = 0; t < Rows * Vectors; ++t) {
    const int column = t % Vectors * lanes;
    const Vector row = hn::LoadU(floats, b[column / panel_columns] + Ahead * panel_columns + column % panel_columns);
    accumulate<(Rows > 1 && Vectors > 1)>(sum[t], all(a[t / Vectors][Ahead]), row);
  }
}

/// Computes one tile, which must start at the start of a panel or lie within one panel.
template <int Rows, int Vectors>
HWY_INLINE void multiply_tile(Block& block, Index top, Index left) {
  const cpu::Gemm& g = block.g;
  Vector sum[Rows * Vectors];
  WEFT_UNROLL
  for (Vector& value : sum) value = hn::Zero(floats);
  if (Rows > 2) prefetch_tile<Rows, Vectors>(g.c, top, left);

  Spaced<Rows> a(g.a.data + top * g.a.row_stride, g.a.row_stride);
  Spaced<ceil_div(Vectors * lanes, panel_columns)> b(block.b.data + block.b.offset_of(left), block.b.panel_stride);
  Index p = 0;
  // Where the strides along k are known, the loop is unrolled by four steps. Each iteration prefetches one cache line
  // from each of two rows of the next strip, since those rows are too short for the hardware prefetcher. A tile of one
  // or two rows does too little work to hide the prefetches, and skips them.
  if (g.a.column_stride == 1 && block.b.row_stride == panel_columns) {
    const bool is_last = top + Rows == g.m;
    const std::uintptr_t next_a = is_last ? address_of(block.next_a.data) : address_of(a[0], Rows * g.a.row_stride);
    const std::uintptr_t next_stride = is_last ? block.next_a.row_stride * sizeof(float) : a.stride;
    const bool fetches_b = block.next_b < block.next_b_end;
    std::uintptr_t next_b = block.next_b;
    for (const Index end = g.k - 3; p < end; p += 4) {
      if constexpr (Rows > 2) {
        const std::uintptr_t row = next_a + (p * sizeof(float) + (p & 12) / 2 * next_stride);
        prefetch(row);
        prefetch(row + next_stride);
        if (fetches_b) prefetch_lines<HWY_MAX(lanes / 4, 1)>(next_b);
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
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(Block& block, Index top, Index bottom, Index left, Index right) {
  for (Index i = top; i < bottom; i += Rows) {
    for (Index j = left; j < right; j += Vectors * lanes) multiply_tile<Rows, Vectors>(*opaque(&block), i, j);
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
