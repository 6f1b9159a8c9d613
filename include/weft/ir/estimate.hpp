// Estimates of symbolic sizes. An estimate may inform a cost, but must never decide whether a rewrite is legal.
#pragma once

#include <cstdint>
#include <map>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// The values at which an estimate takes some symbols. A symbol that is absent takes its hint, or a small value in its
/// range if the symbol has no hint.
using SymbolValues = std::map<const Symbol*, std::int64_t>;

namespace pass_helpers {

/// Returns the value of `size` with its symbols at `values`. The result is never negative. A size that is unknown or
/// overflows is estimated as very large.
double estimated(Size size, const SymbolValues& values = {});

/// Returns the estimated number of bytes in a tensor's elements, whatever its strides. Returns 0 if `value` is not a
/// tensor.
double estimated_bytes(Value value, const SymbolValues& values = {});

}  // namespace pass_helpers
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/estimate_impl.hpp"
#endif
