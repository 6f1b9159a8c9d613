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

/// Returns `size` as an argument that is read from the first of `sources` that has it, or none if there is no such
/// source. A source is a tensor or an integer.
inline Arg size_from(Rewrite& rw, Size size, const Values& sources) {
  for (const Value source : sources) {
    if (!source.is_tensor() && source.type().scalar()->value == size) return source;
    const auto found = std::ranges::find(source.sizes(), size);
    if (found != source.sizes().end()) return rw.size(source, found - source.sizes().begin());
  }
  return {};
}

/// Builds a reshape of `x` to `sizes`. Symbolic sizes are written as -1 where that suffices, and are otherwise read
/// from `x` or from `others`. Declines the rewrite if the sizes cannot be written in these ways.
inline Value explicit_reshape(Rewrite& rw, Value x, const Sizes& sizes, Values others = {}) {
  const bool needs_no_query = can_express_sizes(sizes, {});
  others.insert(others.begin(), x);
  Arg::List args;
  Sizes known;
  for (const Size size : sizes) {
    const Arg read = size.is_constant() ? size.constant() : needs_no_query ? Arg() : size_from(rw, size, others);
    args.push_back(read.is_none() ? -1 : read);
    if (!read.is_none()) known.push_back(size);
  }
  if (!can_express_sizes(sizes, known))
    rw.decline("no operand has the symbolic sizes needed to reshape to {}", to_string(sizes));
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

/// Like `reshape_to`, with several sources of symbolic sizes.
inline Value reshape_with(Rewrite& rw, Value x, const Sizes& sizes, const Values& others) {
  return !rw.ok() || x.sizes() == sizes ? x : explicit_reshape(rw, x, sizes, others);
}

}  // namespace weft::inline v1::passes::detail
