#include "exec/kernel/view.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace weft::inline v1::detail {

View View::of(const TensorMeta& meta, std::byte* const* storage) {
  // An empty tensor's offset may be out of bounds, so 0 is used instead.
  View view{storage, meta.dtype, {}, {}, is_empty(meta) ? 0 : meta.layout->offset.constant()};
  for (std::size_t d = 0; d < meta.sizes.size(); ++d) {
    view.sizes.push_back(meta.sizes[d].constant());
    view.strides.push_back(meta.sizes[d] == 1 || is_empty(meta) ? 0 : meta.layout->strides[d].constant());
  }
  return view;
}

View View::row_major(std::byte* const* storage, DType dtype, const Extents& sizes) {
  View view{storage, dtype, sizes, sizes};
  for (std::int64_t d = 0; d < view.rank(); ++d) view.strides[d] = sizes[d] == 1 ? 0 : view.numel(d + 1);
  return view;
}

std::int64_t View::numel(std::int64_t first, std::int64_t end) const {
  return std::accumulate(sizes.begin() + first, sizes.begin() + std::min(end, rank()), std::int64_t{1},
                         std::multiplies());
}

std::int64_t View::span(std::int64_t first) const {
  std::int64_t reach = 1;
  for (std::int64_t d = first; d < rank(); ++d) reach += (sizes[d] - 1) * strides[d];
  return reach;
}

bool View::broadcasts_to(const Extents& wanted) const {
  const auto fits = [](std::int64_t own, std::int64_t other) { return own == 1 || own == other; };
  return sizes.size() <= wanted.size() && std::equal(sizes.rbegin(), sizes.rend(), wanted.rbegin(), fits);
}

View View::broadcast_to(const Extents& wanted) const {
  View view{storage, dtype, wanted, Extents(wanted.size()), offset};
  for (std::size_t i = 1; i <= std::min(sizes.size(), wanted.size()); ++i) {
    if (sizes[sizes.size() - i] != 1) view.strides[wanted.size() - i] = strides[sizes.size() - i];
  }
  return view;
}

View View::permuted(const Extents& order) const {
  View view = *this;
  for (std::size_t d = 0; d < order.size(); ++d) {
    view.sizes[d] = sizes[order[d]];
    view.strides[d] = strides[order[d]];
  }
  return view;
}

View View::narrowed(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  View view = *this;
  view.sizes[dim] = length;
  view.offset += start * strides[dim];
  return view;
}

View View::unsqueezed(std::int64_t dim) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + dim, 1);
  view.strides.insert(view.strides.begin() + dim, 0);
  return view;
}

View View::unflattened(std::int64_t dim, std::int64_t count) const {
  View view = unsqueezed(dim);
  view.sizes[dim] = count;
  view.sizes[dim + 1] /= count;
  if (count > 1) view.strides[dim] = view.sizes[dim + 1] * strides[dim];
  if (view.sizes[dim + 1] == 1) view.strides[dim + 1] = 0;
  return view;
}

View View::with_last(std::int64_t dim) const {
  View view = *this;
  for (Extents* each : {&view.sizes, &view.strides})
    std::rotate(each->begin() + dim, each->begin() + dim + 1, each->end());
  return view;
}

View View::without_repeats(std::int64_t end) const {
  View view = *this;
  for (std::int64_t d = 0; d < std::min(end, rank()); ++d) {
    if (strides[d] == 0) view.sizes[d] = 1;
  }
  return view;
}

View View::transposed() const {
  View view = *this;
  std::swap(view.sizes[rank() - 2], view.sizes[rank() - 1]);
  std::swap(view.strides[rank() - 2], view.strides[rank() - 1]);
  return view;
}

std::int64_t View::matrix_offset(std::int64_t index) const {
  std::int64_t start = offset;
  for (std::int64_t d = rank() - 2; d-- > 0; index /= sizes[d]) start += index % sizes[d] * strides[d];
  return start;
}

void sort_dimensions_by_stride(std::span<View* const> views) {
  Extents order(views[0]->sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t d) { return views[0]->strides[d]; });
  for (View* view : views) *view = view->permuted(order);
}

std::int64_t merge_dimensions(std::span<View* const> views, std::int64_t first, std::int64_t end) {
  for (View* view : views) *view = view->unsqueezed(first);
  for (std::int64_t inner = end++; inner > first; --inner) {
    const std::int64_t size = views[0]->sizes[inner];
    const auto continues = [&](const View* view) { return view->strides[inner - 1] == size * view->strides[inner]; };
    if (size != 1 && views[0]->sizes[inner - 1] != 1 && !std::ranges::all_of(views, continues)) continue;
    for (View* view : views) {
      if (size != 1) view->strides[inner - 1] = view->strides[inner];
      view->sizes[inner - 1] *= size;
      view->erase_dimension(inner);
    }
    --end;
  }
  return end - first;
}

}  // namespace weft::inline v1::detail
