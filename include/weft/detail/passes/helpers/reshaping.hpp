// Builds reshapes to given sizes, symbolic ones too.
#pragma once

#include "weft/detail/ops/reshapes.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

/// The node's arguments, with `x` as the first.
inline CallArgs applied_to(Node node, Value x) {
  std::vector<Arg> args = node.args();
  args[0] = x;
  return {args.begin(), args.end()};
}

/// Whether a call can name the `sizes`: each is a constant or one of `known`, bar one that follows from the others.
inline bool can_spell(const Sizes& sizes, const Sizes& known) {
  const auto is_open = [&](Size size) { return !size.is_constant() && std::ranges::count(known, size) == 0; };
  const auto open = std::ranges::count_if(sizes, is_open);
  return open == 0 ||
         (open == 1 && std::ranges::all_of(sizes, [&](Size size) { return is_open(size) || surely(less(0, size)); }));
}

/// `x`, or a copy of it if inference could not tell whether a reshape to `sizes` is a view.
inline Value ready_for_reshape(Rewrite& rw, Value x, const Sizes& sizes) {
  const bool is_decided = !x.meta().layout || is_static(x.meta()) || view_layout(x.meta(), sizes);
  return is_decided ? x : rw.contiguous_copy(x);
}

/// Symbolic sizes are asked of `x`, or else of `other`.
inline Value spelled_reshape(Rewrite& rw, Value x, const Sizes& sizes, Value other = {}) {
  const bool needs_no_query = can_spell(sizes, {});
  Arg::List args;
  for (const Size size : sizes) {
    Arg& arg = args.emplace_back(size.is_constant() ? size.constant() : -1);
    for (const Value model : {x, other}) {
      const auto found = std::ranges::find(model.sizes(), size);
      if (arg == -1 && !needs_no_query && found != model.sizes().end())
        arg = rw.size(model, found - model.sizes().begin());
    }
  }
  Sizes known = x.sizes();
  known.insert(known.end(), other.sizes().begin(), other.sizes().end());
  if (!can_spell(sizes, known)) rw.decline("nothing gives the sizes {}", to_string(sizes));
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

/// The same, but no node if `x` has the sizes already.
inline Value reshape_to(Rewrite& rw, Value x, const Sizes& sizes, Value other = {}) {
  return !rw.ok() || x.sizes() == sizes ? x : spelled_reshape(rw, x, sizes, other);
}

/// Merges the dimensions from `first` to `last`, both counted from the front.
inline Value merge_dims(Rewrite& rw, Value x, std::int64_t first, std::int64_t last) {
  if (!rw.ok() || first == last) return x;
  Sizes sizes = x.sizes();
  sizes[last] = product(Sizes(sizes.begin() + first, sizes.begin() + last + 1));
  sizes.erase(sizes.begin() + first, sizes.begin() + last);
  return rw.flatten(ready_for_reshape(rw, x, sizes), first, last);
}

inline Value move_dim(Rewrite& rw, Value x, std::int64_t from, std::int64_t to) {
  if (!rw.ok() || from == to) return x;
  Dims order = all_dims(x.meta());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return rw.permute(x, order);
}

inline Sizes with_dim(Sizes sizes, std::int64_t dim, Size size) {
  sizes.insert(sizes.begin() + dim, size);
  return sizes;
}

}  // namespace weft::inline v1::detail
