// Common subexpression elimination.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces a node with an earlier call of the same op on the same arguments. Views and size queries count too.
///
///     y = f(x);  z = f(x)  =  y
///
/// The pass leaves alone nodes with effects or subgraphs, quantise and dequantise nodes, and calls on either side of a
/// barrier. It declines if a write or the caller would need the result to be copied, unless the op is a product or a
/// window op, which costs more than the copy. It also declines a cheap result of over 1 MiB whose earlier call is more
/// than 64 nodes away, since keeping that result would raise the peak of memory. The pass has no options.
Pass remove_duplicates();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/algebra/remove_duplicates_impl.hpp"
#endif
