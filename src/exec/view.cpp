#include "exec/view.hpp"

#include <functional>
#include <numeric>

namespace weft::inline v1::detail {

View View::of(const TensorMeta& meta, std::byte* const* storage) {
  // The offset of an empty tensor may lie anywhere.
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

View View::transposed() const {
  View view = *this;
  std::swap(view.sizes[rank() - 2], view.sizes[rank() - 1]);
  std::swap(view.strides[rank() - 2], view.strides[rank() - 1]);
  return view;
}

}  // namespace weft::inline v1::detail
