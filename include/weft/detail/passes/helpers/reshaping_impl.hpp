#pragma once

#include "weft/detail/passes/helpers/reshapes.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE CallArgs args_with_input(Node node, Value x) {
  std::vector<Arg> args = node.args();
  args[0] = x;
  return {args.begin(), args.end()};
}

WEFT_INLINE bool can_express_sizes(const Sizes& sizes, const Sizes& known) {
  return passes::detail::is_expressible(sizes, known);
}

WEFT_INLINE Value reshape_to(Rewrite& rw, Value x, const Sizes& sizes, Value other) {
  return passes::detail::reshape_with(rw, x, sizes, {other});
}

WEFT_INLINE Value merge_dims(Rewrite& rw, Value x, std::int64_t first, std::int64_t last) {
  if (!rw.ok() || first == last) return x;
  Sizes sizes = x.sizes();
  sizes[last] = product(Sizes(sizes.begin() + first, sizes.begin() + last + 1));
  sizes.erase(sizes.begin() + first, sizes.begin() + last);
  return rw.flatten(passes::detail::ready_for_reshape(rw, x, sizes), first, last);
}

WEFT_INLINE Value move_dim(Rewrite& rw, Value x, std::int64_t from, std::int64_t to) {
  if (!rw.ok() || from == to) return x;
  Dims order = all_dims(x.meta());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return rw.permute(x, order);
}

WEFT_INLINE Sizes with_dim(Sizes sizes, std::int64_t dim, Size size) {
  sizes.insert(sizes.begin() + dim, size);
  return sizes;
}

}  // namespace weft::inline v1::pass_helpers
