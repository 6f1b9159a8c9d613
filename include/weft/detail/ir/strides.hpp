#pragma once

#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// Whether `strides` reach the same elements as the tensor's own. The stride of a size-1 dimension reaches none.
inline bool has_strides(const TensorMeta& meta, const Sizes& strides) {
  if (!meta.layout) return false;
  if (is_empty(meta)) return true;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    if (meta.sizes[d] != 1 && !surely(equal(meta.layout->strides[d], strides[d]))) return false;
  }
  return true;
}

/// The layout without gaps whose dimensions run, innermost first, in `order`.
inline Layout dense_layout(const Sizes& sizes, const Dims& order) {
  Layout layout{Sizes(sizes.size())};
  Size step = 1;
  for (const std::int64_t d : order) {
    layout.strides[d] = step;
    if (sizes[d] != 0) step = step * sizes[d];
  }
  return layout;
}

/// The dimensions, innermost first, of a tensor that has neither gaps nor overlap.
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

/// One past the last element of the storage that a tensor with a layout reaches.
inline Size storage_end(const TensorMeta& meta) {
  if (is_empty(meta)) return 0;
  Size end = meta.layout->offset + 1;
  for (std::size_t d = 0; d < meta.sizes.size(); ++d) end = end + (meta.sizes[d] - 1) * meta.layout->strides[d];
  return end;
}

/// Orders strides as if no symbol were 0 or 1, where the order would not matter.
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

/// Refuses what no real tensor has, so that later arithmetic on constant sizes cannot overflow.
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

/// `a <= b`, even where a size whose range starts at 2 is 1 after all, as PyTorch allows. `x[-1]` is then `x[0]`.
inline bool stays_at_most(Size a, Size b) {
  if (!surely(less_equal(a, b))) return false;
  const Size gap = b - a;
  if (gap.is_constant()) return true;
  const auto least = [&](std::int64_t for_two) {
    return gap.evaluate(
        [&](const Symbol& s) { return s.range.min == 2 ? for_two : std::max<std::int64_t>(s.range.min, 0); });
  };
  return surely(less_equal(least(2) - least(1), std::max<std::int64_t>(gap.range().min, 0)));
}

/// Whether some dimension may repeat its elements, as that of an `expand` does.
inline bool may_have_zero_stride(const TensorMeta& meta) {
  for (std::size_t d = 0; meta.layout && d < meta.sizes.size(); ++d) {
    if (meta.sizes[d] != 1 && possibly(equal(meta.layout->strides[d], 0))) return true;
  }
  return !meta.layout;
}

/// Whether no two indices reach one element: taken in some order, each dimension steps over all before it.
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
