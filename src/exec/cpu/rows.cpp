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
void run_rows(std::span<const Member> group, Parallel* parallel, void (*kernel)(std::span<const Member>)) {
  const auto elements = [](const Member& member) {
    return std::max<Index>(member.m, 0) * std::max<Index>(member.n, 0);
  };
  const Index threads = parallel ? parallel->concurrency() : 1;
  Index total = 0;
  for (const Member& member : threads > 1 ? group : group.first(0)) total += elements(member);
  const Index tasks = std::min(threads, total / min_task_elements);
  if (tasks <= 1) return kernel(group);
  parallel->parallel_for(tasks, [&](std::size_t task) {
    const Index share = ceil_div(total, tasks);
    Index begin = static_cast<Index>(task) * share;  // Relative to the start of the current member.
    for (const Member& member : group) {
      const Index first = std::max<Index>(begin, 0), end = std::min(begin + share, elements(member));
      if (first < end) {
        const Member part = part_in_range(member, first, end);
        kernel({&part, 1});
      }
      begin -= elements(member);
    }
  });
}

}  // namespace
}  // namespace weft::inline v1::detail

namespace weft::inline v1::cpu {

void grouped_layer_norm(std::span<const LayerNorm> group, const RowOptions& options) {
  detail::run_rows(group, options.parallel, detail::simd_kernels(options.instruction_set).layer_norm);
}

void grouped_softmax(std::span<const Softmax> group, const RowOptions& options) {
  detail::run_rows(group, options.parallel, detail::simd_kernels(options.instruction_set).softmax);
}

void grouped_pointwise(std::span<const Pointwise> group, const RowOptions& options) {
  detail::run_rows(group, options.parallel, detail::simd_kernels(options.instruction_set).pointwise);
}

}  // namespace weft::inline v1::cpu
