// Builds values that take their dtype from another value.
//
// A caller may convert the module to another dtype with `.to()` after it has been optimised, and a dtype that is
// written into a node would not follow. Where the target can run them, these helpers use ops that look up the dtype at
// run time.
#pragma once

#include "weft/ir/builder.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns `x` cast to the dtype of the tensor `model`, or `x` itself if the dtypes already agree. If the target has
/// `aten.type_as`, the cast still matches `model` after the module has been converted to another dtype.
Value cast_like(Rewrite& rw, Value x, Value model);

/// Returns zeros of the given `sizes`, with the dtype and device of the tensor `model`. If the target has
/// `aten.new_zeros`, the zeros still match `model` after the module has been converted or moved.
Value zeros_like(Rewrite& rw, Value model, Arg::List sizes);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/casts_impl.hpp"
#endif
