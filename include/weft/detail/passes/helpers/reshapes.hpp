// The steps of `reshape_to`, for a pass that needs the reshape even where it changes nothing.
#pragma once

#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// `x`, or a copy of it if inference could not tell whether a reshape to `sizes` is a view.
inline Value ready_for_reshape(Rewrite& rw, Value x, const Sizes& sizes) {
  const bool is_decided = !x.meta().layout || is_static(x.meta()) || view_layout(x.meta(), sizes);
  return is_decided ? x : rw.contiguous_copy(x);
}

/// Symbolic sizes are asked of `x`, or else of `other`.
inline Value explicit_reshape(Rewrite& rw, Value x, const Sizes& sizes, Value other = {}) {
  const bool needs_no_query = can_express_sizes(sizes, {});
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
  if (!can_express_sizes(sizes, known)) rw.decline("nothing gives the sizes {}", to_string(sizes));
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

}  // namespace weft::inline v1::passes::detail
