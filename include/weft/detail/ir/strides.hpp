// Queries on the strides and offsets of tensors, for weft's own use. ir/layout.hpp has the public queries.
#pragma once

#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// Whether `strides` address the same elements as the tensor's own strides. The stride of a dimension of size 1 does
/// not matter. False if the tensor's layout is unspecified.
inline bool has_strides(const TensorMeta& meta, const Sizes& strides) {
  if (!meta.layout) return false;
  if (is_empty(meta)) return true;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    if (meta.sizes[d] != 1 && !surely(equal(meta.layout->strides[d], strides[d]))) return false;
  }
  return true;
}

/// Returns the layout without gaps whose dimensions, from innermost to outermost, are `order`.
inline Layout dense_layout(const Sizes& sizes, const Dims& order) {
  Layout layout{Sizes(sizes.size())};
  Size step = 1;
  for (const std::int64_t d : order) {
    layout.strides[d] = step;
    if (sizes[d] != 0) step = step * sizes[d];
  }
  return layout;
}

/// Returns the tensor's dimensions from innermost to outermost, or nothing unless the tensor is known to have neither
/// gaps nor overlap.
inline std::optional<Dims> dense_order(const TensorMeta& meta) {
  if (!meta.layout) return std::nullopt;
  Dims order(meta.sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (is_empty(meta)) return order;
  Size step = 1;
  for (auto next = order.begin(); next != order.end(); ++next) {
    const auto fits = [&](std::int64_t d) { return meta.sizes[d] == 1 || meta.layout->strides[d] == step; };
    const auto found = std::find_if(next, order.end(), fits);
    if (found == order.end()) return std::nullopt;
    std::rotate(next, found, found + 1);
    step = step * meta.sizes[*next];
  }
  return order;
}

/// Returns the storage index just past the last element that the tensor reaches. The tensor must have a layout.
inline Size storage_end(const TensorMeta& meta) {
  if (is_empty(meta)) return 0;
  Size end = meta.layout->offset + 1;
  for (std::size_t d = 0; d < meta.sizes.size(); ++d) end = end + (meta.sizes[d] - 1) * meta.layout->strides[d];
  return end;
}

/// Whether the stride `a` is less than `b`. Symbols are assumed to be neither 0 nor 1, because at those sizes the order
/// of the strides does not matter.
inline Truth stride_less(Size a, Size b) {
  if (const Truth known = less(a, b); known != Truth::unknown) return known;
  return exact_div(b, a) ? Truth::yes : exact_div(a, b) ? Truth::no : Truth::unknown;
}

inline Dims channels_last_order(std::int64_t rank) {
  Dims order{1};
  for (std::int64_t d = rank - 1; d > 1; --d) order.push_back(d);
  order.push_back(0);
  return order;
}

inline constexpr std::size_t max_rank = 64;

/// Rejects sizes and strides that no real tensor has, so that later arithmetic on constant sizes cannot overflow.
inline Status check_meta(const TensorMeta& meta) {
  if (meta.sizes.size() > max_rank) return invalid("a tensor has more than {} dimensions", max_rank);
  const auto negative = [](Size size) { return surely(less(size, 0)); };
  Size bits = std::max<std::int64_t>(bit_width(meta.dtype), 1), extent = bits;
  for (const Size size : meta.sizes) extent = size == 0 ? extent : extent * size;
  if (std::ranges::any_of(meta.sizes, negative)) return invalid("{} has a negative size", to_string(meta));
  if (meta.layout) {
    const auto& [strides, offset] = *meta.layout;
    if (strides.size() != meta.sizes.size()) return invalid("{} needs a stride for each size", to_string(meta));
    if (std::ranges::any_of(strides, negative) || negative(offset)) {
      return invalid("{} has a negative stride or offset", to_string(meta));
    }
    if (!extent.is_unknown()) extent = (storage_end(meta) + offset) * bits;
    if (std::ranges::any_of(strides, &Size::is_unknown)) extent = Size::unknown();  // Even if the tensor is empty.
  }
  if (extent.is_unknown())
    return invalid("the size of {}{} overflows or has too many terms", to_string(meta.dtype), to_string(meta.sizes));
  return {};
}

inline Size first_bit(const TensorMeta& meta) { return meta.layout->offset * bit_width(meta.dtype); }

inline Size end_bit(const TensorMeta& meta) { return storage_end(meta) * bit_width(meta.dtype); }

/// Whether `a <= b` is certain, even if a symbol whose range starts at 2 is 1 at run time. PyTorch allows such a size
/// to be 1, and `x[-1]` is then the same element as `x[0]`.
inline bool always_at_most(Size a, Size b) {
  if (!surely(less_equal(a, b))) return false;
  const Size gap = b - a;
  if (gap.is_constant()) return true;
  const auto least = [&](std::int64_t for_two) {
    return gap.evaluate(
        [&](const Symbol& s) { return s.range.min == 2 ? for_two : std::max<std::int64_t>(s.range.min, 0); });
  };
  return surely(less_equal(least(2) - least(1), std::max<std::int64_t>(gap.range().min, 0)));
}

/// Whether some dimension may repeat its elements, as a dimension that `expand` has broadcast does.
inline bool may_have_zero_stride(const TensorMeta& meta) {
  for (std::size_t d = 0; meta.layout && d < meta.sizes.size(); ++d) {
    if (meta.sizes[d] != 1 && possibly(equal(meta.layout->strides[d], 0))) return true;
  }
  return !meta.layout;
}

/// Whether it is certain that no two indices address the same element. The test is that, in order of rising stride,
/// each dimension's stride is at least the span of all the dimensions before it.
inline bool has_distinct_elements(const TensorMeta& meta) {
  if (!meta.layout || is_dense(meta)) return meta.layout.has_value();
  const Sizes& strides = meta.layout->strides;
  Dims left = all_dims(meta);
  std::erase_if(left, [&](std::int64_t d) { return meta.sizes[d] == 1; });
  for (Size span = 1; !left.empty();) {
    const auto next =
        std::ranges::min_element(left, [&](auto a, auto b) { return surely(less(strides[a], strides[b])); });
    if (!surely(less_equal(span, strides[*next]))) return false;
    span = span + (meta.sizes[*next] - 1) * strides[*next];
    left.erase(next);
  }
  return true;
}

}  // namespace weft::inline v1::detail
