// A short path for the members of a group that are one block of f32, with a packed b. Choosing a method and describing
// the block would take as long as the arithmetic of the smallest members.
#if defined(WEFT_GEMM_SMALL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_SMALL_HPP
#undef WEFT_GEMM_SMALL_HPP
#else
#define WEFT_GEMM_SMALL_HPP
#endif

#include "exec/cpu/gemm_blocks.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

/// A group of at most this many floats is likely to be in a near cache, where prefetching costs more than it saves.
constexpr Index near_floats = 512 * 1024;

template <class T>
HWY_INLINE bool is_small(const cpu::BasicGemm<T>& g, Index most_floats) {
  const bool is_one_block = g.m > 0 && g.n > 0 && g.k > 0 && g.k <= max_depth && g.k * g.n <= most_floats;
  const bool is_in_place = g.a.column_stride == 1 && g.c.column_stride == 1 && !is_crowded(g);
  return g.packed_b && is_one_block && is_in_place && !packs_as_columns(g.k, g.n);
}

template <class T>
HWY_INLINE bool have_same_strides(const cpu::Matrix<T>& x, const cpu::Matrix<T>& y) {
  return x.row_stride == y.row_stride && x.column_stride == y.column_stride;
}

/// Whether `y` differs from the small member `x` at most in its addresses.
template <class T>
HWY_INLINE bool are_alike(const cpu::BasicGemm<T>& x, const cpu::BasicGemm<T>& y) {
  const bool has_same_bias =
      x.bias.data ? y.bias.data && have_same_strides(x.bias, y.bias) && x.beta == y.beta : !y.bias.data;
  return x.m == y.m && x.n == y.n && x.k == y.k && have_same_strides(x.a, y.a) && have_same_strides(x.c, y.c) &&
         y.packed_b && x.activation == y.activation && x.alpha == y.alpha && has_same_bias;
}

/// Makes a block that was described for a member like `g` describe `g`, which `next` follows.
template <class T>
HWY_INLINE void readdress(Block& block, const cpu::BasicGemm<T>& g, const cpu::BasicGemm<T>& next) {
  block.a.data = static_cast<const float*>(g.a.data);
  block.b.data = g.packed_b;
  block.out.bias = static_cast<const float*>(g.bias.data);
  block.out.c = static_cast<float*>(g.c.data);
  if (!block.fetches_rows) return;
  block.own.a.start = address_of(block.a.data);
  block.own.c.start = address_of(block.out.c);
  block.next.a.start = reinterpret_cast<std::uintptr_t>(next.a.data);
  block.next.c.start = reinterpret_cast<std::uintptr_t>(next.c.data);
  block.next_b.at = reinterpret_cast<std::uintptr_t>(next.packed_b);
  block.next_b.end = block.next_b.at + (&next == &g ? 0 : block.next_b.part_bytes);
}

template <class T>
std::size_t multiply_small(std::span<const cpu::BasicGemm<T>> group, GemmWorkspace& workspace) {
  const Index most_floats = block_floats();
  const cpu::BasicGemm<T>*g = group.data(), *const end = g + group.size();
  for (Block block; g != end && is_small(*g, most_floats);) {
    const bool is_near = g->m * (g->k + g->n) + g->k * g->n <= near_floats / std::ssize(group);
    Upcoming next = upcoming(job_of(g + 1 == end ? *g : g[1], DType::f32), 0, 0, 0, max_depth);
    if (g + 1 == end || is_near) next.b_bytes = 0;
    // The compiler specialises this call for its constant arguments.
    multiply_block(job_of(*g, DType::f32), {Source::packed, g->m, g->n, g->k}, {0, g->m, 0, g->n}, 0, next, workspace,
                   block);

    block.fetches_rows = !is_near;
    const bool was_one_call = g->activation <= cpu::Activation::relu && g->bias.column_stride == 1;
    for (++g; was_one_call && g != end && are_alike(g[-1], *g); ++g) {
      readdress(block, *g, g + 1 == end ? *g : g[1]);
      multiply_tiled(block);
    }
  }
  return g - group.data();
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
