// The building blocks of `reshape_to`, for a pass that needs a reshape node even if the sizes do not change.
#pragma once

#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Returns a contiguous copy of `x` if inference could not tell whether reshaping `x` to `sizes` gives a view.
/// Otherwise returns `x`.
inline Value ready_for_reshape(Rewrite& rw, Value x, const Sizes& sizes) {
  const bool is_decided = !x.meta().layout || is_static(x.meta()) || view_layout(x.meta(), sizes);
  return is_decided ? x : rw.contiguous_copy(x);
}

/// Builds a reshape of `x` to `sizes`. Symbolic sizes are written as -1 where that suffices, and are otherwise read
/// from `x` or from `other`, which may be null. Declines the rewrite if the sizes cannot be written in these ways.
inline Value explicit_reshape(Rewrite& rw, Value x, const Sizes& sizes, Value other = {}) {
  const bool needs_no_query = can_express_sizes(sizes, {});
  Arg::List args;
  for (const Size size : sizes) {
    Arg& arg = args.emplace_back(size.is_constant() ? size.constant() : -1);
    for (const Value tensor : {x, other}) {
      const auto found = std::ranges::find(tensor.sizes(), size);
      if (arg == -1 && !needs_no_query && found != tensor.sizes().end())
        arg = rw.size(tensor, found - tensor.sizes().begin());
    }
  }
  Sizes known = x.sizes();
  known.insert(known.end(), other.sizes().begin(), other.sizes().end());
  if (!can_express_sizes(sizes, known))
    rw.decline("no operand has the symbolic sizes needed to reshape to {}", to_string(sizes));
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

}  // namespace weft::inline v1::passes::detail
