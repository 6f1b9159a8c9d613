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

std::int64_t View::numel() const {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

View View::broadcast_to(const Dims& wanted) const {
  View view{storage, dtype, wanted, Dims(wanted.size()), offset};
  for (std::size_t i = 1; i <= std::min(sizes.size(), wanted.size()); ++i) {
    if (sizes[sizes.size() - i] != 1) view.strides[wanted.size() - i] = strides[sizes.size() - i];
  }
  return view;
}

View View::permuted(const Dims& order) const {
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
