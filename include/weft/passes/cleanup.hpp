// The passes that tidy a graph: `remove_unused` drops dead code, and `lower_to_aten` rewrites weft's fused ops in ATen.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Drops the nodes that have no effects and whose results nothing needs, and then the constants and frozen weights that
/// nothing uses. Also drops the checks that cannot fail: `_assert_scalar` of a literal, and metadata assertions, except
/// before a cast to the dtype that the value already has. The pass never declines, and has no options.
Pass remove_unused();

/// Lowers each of weft's fused ops to ATen ops, one member at a time. For example:
///
///     grouped_linear(x, w, b)[i]  =  linear(x_i, w_i, b_i)
///
/// Writing a `.pt2` file does this automatically, so no standard pipeline runs the pass. The pass declines only a
/// rewrite that would break the `Contract` or that the target cannot run. It has no options.
Pass lower_to_aten();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/cleanup_impl.hpp"
#endif
