#include "exec/cuda/loops.hpp"

#include <numeric>

namespace weft::inline v1::detail::gpu {
namespace {

static_assert(static_cast<int>(Element::f64) == static_cast<int>(DType::f64));

Status check_limits(Loop& loop) {
  for (const View* view : loop.present_views()) {
    if (view->rank() > most_loop_dimensions)
      return unsupported("the GPU supports up to {} dimensions that cannot be merged, not {}", most_loop_dimensions,
                         view->rank());
    const std::int64_t most = std::max(view->numel(0, loop.rank), std::ranges::max(view->sizes));
    if (most > most_loop_elements)
      return unsupported("the GPU supports up to {} elements, not {}", most_loop_elements, most);
  }
  return {};
}

/// Gives the combined dimensions size 1 if they are empty, and drops the operands that would have no elements.
void note_if_empty(Loop& loop, std::initializer_list<int> operands) {
  loop.combines_nothing = loop.result().numel(loop.rank - loop.combined, loop.rank) == 0;
  if (!loop.combines_nothing) return;
  for (const int operand : operands) loop.views[operand].reset();
  for (View* view : loop.present_views()) std::fill_n(view->sizes.end() - loop.combined, loop.combined, 1);
}

}  // namespace

std::vector<View*> Loop::present_views() {
  std::vector<View*> present;
  for (std::optional<View>& view : views) {
    if (view) present.push_back(&*view);
  }
  return present;
}

Result<Loop> elementwise_loop(Loop loop) {
  const std::vector<View*> views = loop.present_views();
  // Rows run along the smallest stride of a view that indices do not select in.
  const bool scatters = loop.arguments.kind == LoopKind::scatter || loop.arguments.kind == LoopKind::scatter_add;
  const View& dense = *loop.views[scatters ? 1 : 0];
  Extents order(loop.rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t d) { return std::pair(dense.sizes[d] == 1, dense.strides[d]); });
  for (View* view : views) *view = loop.rank == 0 ? view->unsqueezed(0) : view->permuted(order);
  // Rows stay a dimension of their own, since a chain may be cut along them or between them.
  loop.rank = merge_dimensions(views, 0, std::max<std::int64_t>(loop.rank - 1, 0)) + 1;
  WEFT_TRY(check_limits(loop));
  return loop;
}

Result<Loop> map_loop(LoopArguments arguments, const View& result, std::span<const std::optional<View>> operands) {
  arguments.arity = static_cast<std::uint8_t>(formulas::definition(arguments.formula).arity);
  Loop loop{arguments, {result}, result.rank()};
  for (std::size_t k = 0; k < std::min<std::size_t>(operands.size(), arguments.arity); ++k) {
    if (operands[k]) loop.views[k + 1] = operands[k]->broadcast_to(result.sizes);
  }
  return elementwise_loop(std::move(loop));
}

Result<Loop> line_loop(Loop loop, const Extents& combined) {
  const std::vector<View*> views = loop.present_views();
  Extents order(loop.rank);
  std::iota(order.begin(), order.end(), 0);
  const auto is_kept = [&](std::int64_t d) { return std::ranges::count(combined, d) == 0; };
  const std::int64_t kept = std::ranges::stable_partition(order, is_kept).begin() - order.begin();
  for (View* view : views) *view = view->permuted(order);
  loop.combined = merge_dimensions(views, kept, loop.rank);
  loop.rank = merge_dimensions(views, 0, kept) + loop.combined;
  note_if_empty(loop, {1, 2, 3});
  WEFT_TRY(check_limits(loop));
  return loop;
}

Loop product_loop(const Product& product, Arithmetic arithmetic, cpu::Activation activation) {
  const auto& [a, b, c, bias, alpha, beta] = product;
  Loop loop{.arguments = {.kind = LoopKind::product,
                          .activation = activation,
                          .arithmetic = arithmetic,
                          .alpha = static_cast<float>(*alpha.number()),
                          .beta = static_cast<float>(*beta.number())},
            .rank = c.rank() + 1,
            .combined = 1};
  Extents sizes = c.sizes;
  sizes.push_back(a.sizes.back());
  const std::int64_t m = c.rank() - 2, n = m + 1, k = m + 2;
  loop.views = {c.unsqueezed(k).broadcast_to(sizes), a.unsqueezed(n).broadcast_to(sizes),
                b.transposed().unsqueezed(m).broadcast_to(sizes)};
  if (bias && loop.arguments.beta != 0) loop.views[3] = bias->unsqueezed(k).broadcast_to(sizes);
  merge_batch(loop);
  note_if_empty(loop, {1, 2});
  return loop;
}

void merge_batch(Loop& product) {
  const std::vector<View*> views = product.present_views();
  const std::int64_t count = merge_dimensions(views, 0, product.rank - 2);
  product.rank = count + 2;
  // A single row has merged into the batch, along which b changes.
  const std::optional<View>& b = product.views[2];
  if (!b || b->strides[count - 1] == 0 || b->sizes[count - 1] == 1) return;
  for (View* view : views) *view = view->unsqueezed(count);
  ++product.rank;
}

bool fits_chain(const Loop& loop) {
  if (!loop.is_product()) return !loop.own_launches;
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max() / 2;
  const auto is_near = [&](const std::optional<View>& view) {
    return view && view->span(loop.rank - 3) * item_size(view->dtype) < limit && view->sizes.back() < limit;
  };
  return loop.rank <= most_loop_dimensions && loop.result().numel(0, loop.rank - 1) < limit && is_near(loop.views[1]) &&
         is_near(loop.views[2]);
}

}  // namespace weft::inline v1::detail::gpu
