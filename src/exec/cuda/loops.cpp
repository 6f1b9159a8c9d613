#include "exec/cuda/loops.hpp"

#include <bit>
#include <numeric>

#include "exec/cuda/schedule.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

static_assert(static_cast<int>(Element::f64) == static_cast<int>(DType::f64));

std::vector<View*> views_of(LoopDraft& draft) {
  std::vector<View*> views{&draft.result};
  for (std::optional<View>* view :
       {&draft.operands[0], &draft.operands[1], &draft.operands[2], &draft.mean, &draft.inverse_deviation}) {
    if (*view) views.push_back(&**view);
  }
  return views;
}

/// Returns the bitwise or of the view's address and outer strides. Its lowest set bit is the alignment of all rows.
std::uint64_t row_bits(const DeviceView& walker) {
  return std::accumulate(std::begin(walker.strides), std::end(walker.strides),
                         std::uint64_t{reinterpret_cast<std::uintptr_t>(walker.data)}, std::bit_or<std::uint64_t>());
}

DeviceView walker_of(const View& view) {
  const std::int64_t size = item_size(view.dtype);
  DeviceView walker{
      .data = view.data(), .element = static_cast<Element>(view.dtype), .step = view.strides.back() * size};
  for (std::int64_t d = 0; d + 1 < view.rank(); ++d) walker.strides[d] = view.strides.end()[-2 - d] * size;
  const bool is_narrow_float = is_floating(view.dtype) && view.dtype < DType::f64;
  walker.has_quads = is_narrow_float && walker.step == size && row_bits(walker) % (4 * size) == 0;
  return walker;
}

/// Makes a copy move adjacent elements as one item of up to 16 bytes, as far as the alignment of both views allows.
void widen_items(Loop& loop) {
  DeviceView &to = loop.result, &from = loop.operands[0];
  if (to.step != loop.item_size || from.step != loop.item_size) return;
  const std::uint64_t row_bytes = std::uint64_t{loop.length} * loop.item_size;
  loop.item_size = 1U << std::countr_zero(row_bits(to) | row_bits(from) | row_bytes | 16);
  loop.length = static_cast<std::uint32_t>(row_bytes / loop.item_size);
  to.step = from.step = loop.item_size;
}

Loop loop_of(const LoopDraft& draft, LoopKind kind) {
  Loop loop = draft.loop;
  loop.result = walker_of(draft.result);
  for (std::size_t i = 0; i < draft.operands.size(); ++i) {
    if (draft.operands[i]) loop.operands[i] = walker_of(*draft.operands[i]);
  }
  if (draft.mean) loop.mean = walker_of(*draft.mean);
  if (draft.inverse_deviation) loop.inverse_deviation = walker_of(*draft.inverse_deviation);
  if (kind == LoopKind::copy) widen_items(loop);
  return loop;
}

std::int64_t row_count(const Loop& loop) {
  return std::accumulate(loop.sizes, loop.sizes + loop.rank, std::int64_t{1}, std::multiplies());
}

/// Chooses the number of threads for each line. A short line gets one thread for every two quads. A line gets more than
/// a warp, or more than one thread if the lines are interleaved in memory, only while the lines are too few to fill the
/// GPU.
std::uint32_t lanes_for(const LoopDraft& draft, std::int64_t lines) {
  constexpr std::int64_t enough_threads = 1 << 16;
  const View& source = *draft.operands[0];
  const bool lines_are_neighbours = source.strides.back() != 1 && lines >= 32;
  const std::int64_t quads = divide_up(draft.loop.length, 4), filling = divide_up(enough_threads, lines);
  const std::int64_t lanes =
      std::min({divide_up(quads, 2), std::max<std::int64_t>(lines_are_neighbours ? 1 : 32, filling),
                std::int64_t{loop_threads}});
  return std::bit_floor(static_cast<std::uint32_t>(std::max<std::int64_t>(lanes, 1)));
}

/// Whether the op writes whole lines that fit in a block's registers, and all its views consist of aligned chunks of 16
/// bytes with the dtype `element`.
bool can_hold(const Loop& loop, Element element) {
  const std::int64_t size = item_size(static_cast<DType>(element));
  const auto is_in_chunks = [&](const DeviceView& walker) {
    return !walker.data || (walker.has_quads && walker.element == element && row_bits(walker) % 16 == 0);
  };
  return loop.segments == 1 && loop.length > 0 && loop.length <= held_elements * loop_threads &&
         loop.length * size % 16 == 0 && is_in_chunks(loop.result) && std::ranges::all_of(loop.operands, is_in_chunks);
}

}  // namespace

Status arrange(LoopDraft& draft, LoopKind kind, std::span<const std::int64_t> combined) {
  const Extents sizes = kind == LoopKind::lines ? draft.operands[0]->sizes : draft.result.sizes;
  const std::vector<View*> views = views_of(draft);
  for (View* view : views) *view = view->broadcast_to(sizes);
  std::int64_t kept = 0;
  if (kind == LoopKind::lines) {
    Extents order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    const auto is_kept = [&](std::int64_t d) { return std::ranges::count(combined, d) == 0; };
    kept = std::ranges::stable_partition(order, is_kept).begin() - order.begin();
    for (View* view : views) *view = view->permuted(order);
    kept = merge_dimensions(views, 0, kept);
  } else {
    sort_dimensions_by_stride(views);
  }
  merge_dimensions(views, kept, views[0]->rank());

  const View& shape = draft.result;
  const std::int64_t outer = shape.rank() - 1;
  if (outer > max_outer_rank)
    return unsupported("the GPU supports up to {} dimensions that cannot be merged, not {}", max_outer_rank + 1,
                       outer + 1);
  constexpr std::int64_t most_elements = (std::int64_t{1} << 32) - (1 << 16);
  if (std::max(shape.numel(), shape.numel(0, outer)) > most_elements)
    return unsupported("the GPU supports up to {} elements, not {}", most_elements, shape.numel());
  Loop& loop = draft.loop;
  loop.length = static_cast<std::uint32_t>(shape.sizes.back());
  loop.rank = static_cast<std::uint32_t>(outer);
  std::reverse_copy(shape.sizes.begin(), shape.sizes.end() - 1, loop.sizes);
  if (kind != LoopKind::lines) return {};
  loop.segments = static_cast<std::uint32_t>(shape.numel(kept, outer));
  if (loop.segments == 0) {  // An empty line is one row without elements.
    loop.length = 0;
    loop.segments = 1;
    std::fill_n(loop.sizes, outer - kept, 1);
  }
  loop.lanes = lanes_for(draft, shape.numel(0, kept));
  return {};
}

void add_loops(Program& program, LoopKind kind, std::span<const LoopDraft> drafts) {
  struct Work {
    /// The number of items in the loop, in the units of a `Slice`, and the number that a block processes at once.
    std::int64_t items, at_once;
  };
  std::vector<Loop> loops;
  for (const LoopDraft& draft : drafts) loops.push_back(loop_of(draft, kind));
  if (loops.empty()) return;
  const Element element = loops[0].result.element;
  const bool holds_lines =
      kind == LoopKind::lines && std::ranges::all_of(loops, [&](const Loop& loop) { return can_hold(loop, element); });
  std::vector<Work> work;
  std::int64_t rounds = 0;
  for (Loop& loop : loops) {
    if (holds_lines) loop.lanes = std::bit_ceil(static_cast<std::uint32_t>(divide_up(loop.length, held_elements)));
    work.push_back(kind == LoopKind::lines
                       ? Work{row_count(loop) / loop.segments, loop_threads / loop.lanes}
                       : Work{row_count(loop) * divide_up(loop.length, kind == LoopKind::copy ? 1 : 4), loop_threads});
    rounds += divide_up(work.back().items, work.back().at_once);
  }
  // Each block waits for two dependent loads from the tables, so there are only enough blocks to keep the GPU full.
  const std::int64_t rounds_each =
      divide_up(rounds, std::int64_t{kind == LoopKind::copy ? 8 : 4} * program.gpu().multiprocessors);
  std::vector<Slice> slices;
  for (std::uint32_t i = 0; i < loops.size(); ++i) {
    const std::int64_t items = work[i].items, each = rounds_each * work[i].at_once;
    for (std::int64_t first = 0; first < items; first += each)
      slices.push_back(
          {i, static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(std::min(each, items - first))});
  }
  const DeviceKernel kernel = kind == LoopKind::copy    ? copy_kernel()
                              : holds_lines             ? held_line_kernel(element)
                              : kind == LoopKind::lines ? line_kernel()
                                                        : pointwise_kernel();
  program.add(kernel, slices.size(), slices, loops);
}

}  // namespace weft::inline v1::detail::gpu
