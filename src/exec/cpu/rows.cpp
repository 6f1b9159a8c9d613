// Divides a group of row ops among threads. The rows of all members are laid end to end, and each task takes a range
// with an equal share of the elements.
#include "weft/exec/rows.hpp"

#include <algorithm>
#include <type_traits>

#include "exec/cpu/simd.hpp"

namespace weft::inline v1::detail {
namespace {

/// The fewest elements for a task. This many take a few microseconds, and handing fewer to another core gains nothing.
constexpr Index min_task_elements = 1 << 15;

template <class Member>
Member part_of(Member member, Index top, Index bottom, Index left, Index right) {
  member.m = bottom - top;
  member.n = right - left;
  member.x = from(member.x, top, left);
  member.y = from(member.y, top, left);
  if constexpr (std::is_same_v<Member, cpu::Pointwise>) member.other = from(member.other, top, left);
  if constexpr (std::is_same_v<Member, cpu::LayerNorm>) {
    member.weight = from(member.weight, top, left);
    member.bias = from(member.bias, top, left);
  }
  return member;
}

/// Returns the rows of the member that start among its elements [begin, end). A pointwise op with a single row is split
/// within that row instead.
template <class Member>
Member part_in_range(const Member& member, Index begin, Index end) {
  if (std::is_same_v<Member, cpu::Pointwise> && member.m == 1) return part_of(member, 0, 1, begin, end);
  const Index top = ceil_div(begin, member.n), bottom = ceil_div(end, member.n);
  return top < bottom ? part_of(member, top, bottom, 0, member.n) : Member{};
}

template <class Member>
void run_rows(std::span<const Member> group, Parallel* parallel, const auto& kernel) {
  const auto elements = [](const Member& member) {
    return std::max<Index>(member.m, 0) * std::max<Index>(member.n, 0);
  };
  const Index threads = parallel ? parallel->concurrency() : 1;
  Index total = 0;
  for (const Member& member : threads > 1 ? group : group.first(0)) total += elements(member);
  const Index tasks = std::min(threads, total / min_task_elements);
  if (tasks <= 1) {
    for (const Member& member : group) kernel(member);
    return;
  }
  parallel->parallel_for(tasks, [&](std::size_t task) {
    const Index share = ceil_div(total, tasks);
    Index begin = static_cast<Index>(task) * share;  // Relative to the start of the current member.
    for (const Member& member : group) {
      const Index first = std::max<Index>(begin, 0), end = std::min(begin + share, elements(member));
      if (first < end) kernel(part_in_range(member, first, end));
      begin -= elements(member);
    }
  });
}

/// The activation is a second pass, done a block at a time so that the block is still in L1.
void pointwise(const cpu::Pointwise& whole, const RowKernels& kernels) {
  using enum formulas::Formula;
  constexpr std::array by_op{identity, add, sub, mul, div};
  const auto any = [](auto matrix) {
    return AnyMatrix{const_cast<float*>(matrix.data), matrix.row_stride, matrix.column_stride};
  };
  const formulas::Formula arithmetic = by_op[static_cast<std::size_t>(whole.op)],
                          activation = formulas::formula_of(whole.activation);
  constexpr Index block = 4096;
  float alpha = 1;
  for (Index top = 0; top < whole.m && whole.n > 0; top += ceil_div(block, whole.n)) {
    for (Index left = 0; left < whole.n; left += block) {
      const cpu::Pointwise p =
          part_of(whole, top, std::min(top + ceil_div(block, whole.n), whole.m), left, std::min(left + block, whole.n));
      if (arithmetic != identity)
        kernels.map({arithmetic, false, p.m, p.n, any(p.y), {any(p.x), any(p.other), AnyMatrix{&alpha}}});
      if (arithmetic == identity || activation != identity)
        kernels.map({activation, false, p.m, p.n, any(p.y), {arithmetic == identity ? any(p.x) : any(p.y)}});
    }
  }
}

}  // namespace
}  // namespace weft::inline v1::detail

namespace weft::inline v1::cpu {

void grouped_layer_norm(std::span<const LayerNorm> group, const RowOptions& options) {
  const detail::RowKernels& kernels = detail::simd_kernels(options.instruction_set).rows;
  detail::run_rows(group, options.parallel, [&](const LayerNorm& member) { kernels.layer_norm(member, true); });
}

void grouped_softmax(std::span<const Softmax> group, const RowOptions& options) {
  const detail::RowKernels& kernels = detail::simd_kernels(options.instruction_set).rows;
  detail::run_rows(group, options.parallel,
                   [&](const Softmax& member) { kernels.softmax(member, detail::SoftmaxKind::plain); });
}

void grouped_pointwise(std::span<const Pointwise> group, const RowOptions& options) {
  const detail::RowKernels& kernels = detail::simd_kernels(options.instruction_set).rows;
  detail::run_rows(group, options.parallel, [&](const Pointwise& member) { detail::pointwise(member, kernels); });
}

}  // namespace weft::inline v1::cpu
