// Draws small views, and lists their elements, for the tests of what reasons about strides.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "../../fuzz/dice.hpp"
#include "exec/kernel/view.hpp"

namespace weft::test {

class RandomViews : public fuzz::Dice {
 public:
  using Dice::Dice;

  std::int64_t divisor_of(std::int64_t count) {
    std::int64_t divisor = 1 + below(count);
    while (count % divisor != 0) divisor = 1 + below(count);
    return divisor;
  }

  /// Returns a view of one of the shapes that `count` elements can have.
  detail::View whole(std::byte* const* storage, std::int64_t count) {
    detail::View view = detail::View::row_major(storage, DType::f32, {count});
    for (std::int64_t splits = below(3); splits > 0; --splits) view = split(view);
    return view;
  }

  /// Returns what up to three of a model's view ops could make of `view`, without repeating an element.
  detail::View part_of(detail::View view) {
    for (std::int64_t steps = below(4); steps > 0; --steps) {
      const std::int64_t d = below(view.rank()), size = view.sizes[d], start = below(size);
      switch (below(4)) {
        case 0: view = view.with_last(d); break;
        case 1: view = view.narrowed(d, start, 1 + below(size - start)); break;
        case 2: view.sizes[d] = (size + 1) / 2, view.strides[d] *= 2; break;
        default: view = view.rank() < 4 ? split(view) : view;
      }
    }
    return view;
  }

 private:
  detail::View split(const detail::View& view) {
    const std::int64_t d = below(view.rank());
    return view.unflattened(d, divisor_of(view.sizes[d]));
  }
};

/// Calls `visit` with the coordinates and the offset of each element.
template <class Visit>
void for_each_element(const detail::View& view, Visit visit) {
  std::vector<std::int64_t> at(view.sizes.size());
  for (std::int64_t i = 0, count = view.numel(); i < count; ++i) {
    for (std::int64_t d = view.rank(), rest = i; d-- > 0; rest /= view.sizes[d]) at[d] = rest % view.sizes[d];
    visit(at, std::inner_product(at.begin(), at.end(), view.strides.begin(), view.offset));
  }
}

}  // namespace weft::test
