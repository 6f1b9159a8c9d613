// Prepares a tensor for a reshape, for `reshape_to` and for a pass that writes the sizes of a reshape itself.
#pragma once

#include "weft/ir/layout.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Returns a contiguous copy of `x` if inference could not tell whether reshaping `x` to `sizes` gives a view.
/// Otherwise returns `x`.
inline Value ready_for_reshape(Rewrite& rw, Value x, const Sizes& sizes) {
  const bool is_decided = !x.meta().layout || is_static(x.meta()) || view_layout(x.meta(), sizes);
  return is_decided ? x : rw.contiguous_copy(x);
}

}  // namespace weft::inline v1::passes::detail
