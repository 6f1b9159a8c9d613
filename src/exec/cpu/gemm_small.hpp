// A short path for the members of a group that are one block of f32. Choosing a method and describing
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
constexpr Index near_floats = Index{512} * 1024;

/// Whether `multiply` could compute the product as one block, with a and c in place, and would round it the same way.
HWY_INLINE bool is_small(const GemmJob& g, Index most_floats) {
  const bool is_one_block = g.m > 0 && g.n > 0 && g.k > 0 && g.k <= max_depth && g.k * g.n <= most_floats;
  if (!is_one_block || g.a.column_stride != 1 || g.c.column_stride != 1 || is_crowded(g)) return false;
  return g.packed_b || g.k * HWY_MAX(g.n, std::abs(g.b.row_stride)) <= resident_floats;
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
  const bool has_same_b = x.packed_b ? y.packed_b != nullptr : !y.packed_b && have_same_strides(x.b, y.b);
  return x.m == y.m && x.n == y.n && x.k == y.k && have_same_strides(x.a, y.a) && has_same_b && has_same_bias &&
         have_same_strides(x.c, y.c) && x.activation == y.activation && x.alpha == y.alpha;
}

template <class T>
HWY_INLINE GemmJob oriented_job(const cpu::BasicGemm<T>& member) {
  GemmJob g = job_of(member, DType::f32);
  orient(g);
  return g;
}

/// Makes a block that was described for a member like `g` describe `g`, and prefetch `next`.
template <class T>
HWY_INLINE void readdress(Block& block, const GemmJob& g, const cpu::BasicGemm<T>& next, Source source,
                          GemmWorkspace& workspace) {
  block.a.data = static_cast<const float*>(g.a.data);
  block.b.data = source == Source::packed ? g.packed_b : panels_of(g, source, 0, 0, g.k, g.n, workspace.b).data;
  block.out.bias = static_cast<const float*>(g.bias.data);
  block.out.c = static_cast<float*>(g.c.data);
  if (!block.fetches_rows) return;
  block.own.a.start = address_of(block.a.data);
  block.own.c.start = address_of(block.out.c);
  block.next.a.start = reinterpret_cast<std::uintptr_t>(next.a.data);
  block.next.c.start = reinterpret_cast<std::uintptr_t>(next.c.data);
  block.next_b.at = reinterpret_cast<std::uintptr_t>(next.packed_b ? next.packed_b : next.b.data);
  block.next_b.end = block.next_b.at + block.next_b.part_bytes;
}

template <class T>
std::size_t multiply_small(std::span<const cpu::BasicGemm<T>> group, GemmWorkspace& workspace) {
  const Index most_floats = block_floats();
  const cpu::BasicGemm<T>*member = group.data(), *const end = member + group.size();
  for (Block block; member != end;) {
    const GemmJob g = oriented_job(*member);
    if (!is_small(g, most_floats)) break;
    Source source = source_of(g);
    if (source == Source::rows && g.n % lanes != 0) source = Source::copied;
    const bool is_near = g.m * (g.k + g.n) + g.k * g.n <= near_floats / std::ssize(group);
    Upcoming next = upcoming(job_of(member[member + 1 == end ? 0 : 1], DType::f32), 0, 0, 0, max_depth);
    if (member + 1 == end || is_near) next.b_bytes = 0;
    // The compiler specialises this call for its constant arguments.
    multiply_block(g, {source, g.m, g.n, g.k}, {0, g.m, 0, g.n}, 0, next, workspace, block);

    block.fetches_rows = !is_near;
    const bool was_one_call = g.activation <= cpu::Activation::relu && (!g.bias.data || g.bias.column_stride == 1);
    for (++member; was_one_call && member != end && are_alike(member[-1], *member); ++member) {
      const cpu::BasicGemm<T>& after = member[member + 1 == end ? 0 : 1];
      if (source == Source::packed) {
        readdress(block, job_of(*member, DType::f32), after, source, workspace);
      } else {
        readdress(block, oriented_job(*member), after, source, workspace);
      }
      run_kernels(source, block);
    }
  }
  return member - group.data();
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
