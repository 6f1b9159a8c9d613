#pragma once

#include "weft/detail/ir/strides.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1 {

WEFT_INLINE bool is_contiguous(const TensorMeta& meta) {
  return detail::has_strides(meta, contiguous_layout(meta.sizes).strides);
}

WEFT_INLINE bool is_dense(const TensorMeta& meta) { return detail::dense_order(meta).has_value(); }

WEFT_INLINE bool same_strides(const TensorMeta& a, const TensorMeta& b) {
  return b.layout && a.rank() == b.rank() && detail::has_strides(a, b.layout->strides);
}

WEFT_INLINE bool is_static(const TensorMeta& meta) {
  if (!std::ranges::all_of(meta.sizes, &Size::is_constant)) return false;
  return !meta.layout ||
         (std::ranges::all_of(meta.layout->strides, &Size::is_constant) && meta.layout->offset.is_constant());
}

WEFT_INLINE std::size_t storage_bytes(const TensorMeta& meta) {
  return (static_cast<std::size_t>(detail::storage_end(meta).constant()) * bit_width(meta.dtype) + 7) / 8;
}

namespace pass_helpers {

WEFT_INLINE Dims all_dims(const TensorMeta& meta) {
  Dims dims(meta.sizes.size());
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

WEFT_INLINE bool is_empty(const TensorMeta& meta) { return std::ranges::find(meta.sizes, Size(0)) != meta.sizes.end(); }

WEFT_INLINE bool same_elements(const TensorMeta& a, const TensorMeta& b) {
  if (!a.layout || !b.layout || a.dtype != b.dtype || !surely(equal(a.layout->offset, b.layout->offset))) return false;
  for (std::size_t i = 0, j = 0;; ++i, ++j) {
    while (i < a.sizes.size() && a.sizes[i] == 1) ++i;
    while (j < b.sizes.size() && b.sizes[j] == 1) ++j;
    if (i == a.sizes.size() || j == b.sizes.size()) return i == a.sizes.size() && j == b.sizes.size();
    if (a.sizes[i] != b.sizes[j] || a.layout->strides[i] != b.layout->strides[j]) return false;
  }
}

WEFT_INLINE bool are_disjoint(const TensorMeta& a, const TensorMeta& b) {
  if (is_empty(a) || is_empty(b)) return true;
  return a.layout && b.layout && bit_width(a.dtype) > 0 && bit_width(b.dtype) > 0 &&
         (detail::always_at_most(detail::end_bit(a), detail::first_bit(b)) ||
          detail::always_at_most(detail::end_bit(b), detail::first_bit(a)));
}

WEFT_INLINE bool contains(const TensorMeta& outer, const TensorMeta& inner) {
  if (same_elements(outer, inner)) return true;
  return inner.layout && is_dense(outer) && bit_width(outer.dtype) > 0 && bit_width(inner.dtype) > 0 &&
         detail::always_at_most(detail::first_bit(outer), detail::first_bit(inner)) &&
         detail::always_at_most(detail::end_bit(inner), detail::end_bit(outer));
}

WEFT_INLINE std::optional<Layout> view_layout(const TensorMeta& source, const Sizes& sizes) {
  if (!source.layout || sizes == source.sizes) return source.layout;
  Layout layout{contiguous_layout(sizes).strides, source.layout->offset};
  if (is_empty(source) || source.rank() == 0) return layout;

  // Split the source's dimensions into runs whose elements are evenly spaced in memory. A view exists only if each run
  // is covered exactly by whole new dimensions.
  const Sizes& strides = source.layout->strides;
  std::size_t unfilled = sizes.size();
  for (std::size_t d = strides.size(); d > 0;) {
    const Size step = strides[--d];
    Size length = source.sizes[d], filled = 1;
    while (d > 0 && (source.sizes[d - 1] == 1 || strides[d - 1] == length * step)) length = length * source.sizes[--d];
    while (unfilled > 0 && (filled != length || sizes[unfilled - 1] == 1)) {
      layout.strides[--unfilled] = filled * step;
      filled = filled * sizes[unfilled];
    }
    if (filled == length) continue;
    // Sizes such as 2 * floor_div(s, 2) and s may be equal only through a guard that weft does not know. A contiguous
    // source can be viewed in any shape regardless.
    if (!is_contiguous(source)) return std::nullopt;
    return Layout{contiguous_layout(sizes).strides, layout.offset};
  }
  return layout;
}

WEFT_INLINE Truth looks_channels_last(const TensorMeta& meta) {
  if ((meta.rank() != 4 && meta.rank() != 5) || is_empty(meta)) return Truth::no;
  if (!meta.layout) return Truth::unknown;
  const Sizes& strides = meta.layout->strides;
  if (strides[1] == 0) return Truth::no;
  Size covered = 0;
  for (const std::int64_t d : detail::channels_last_order(meta.rank())) {
    if (const Truth inside = detail::stride_less(strides[d], covered); possibly(inside)) return !inside;
    if (d == 0 && covered == strides[1]) return Truth::no;
    covered = strides[d] * meta.sizes[d];
  }
  return Truth::yes;
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
