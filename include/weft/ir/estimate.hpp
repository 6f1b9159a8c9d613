// Estimates of symbolic sizes. An estimate may inform a cost, but must never decide whether a rewrite is legal.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns a typical value of `size`, which is never negative. Each symbol takes its hint, or a small value in its
/// range if the symbol has no hint. A size that is unknown or overflows is estimated as very large.
double estimated(Size size);

/// Returns the estimated number of bytes in a tensor's elements, whatever its strides. Returns 0 if `value` is not a
/// tensor.
double estimated_bytes(Value value);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/ir/estimate_impl.hpp"
#endif
