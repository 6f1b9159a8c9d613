#pragma once

#include "weft/ir/builder.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// `x` in the dtype of `model`, also once the module has been moved to another.
Value cast_like(Rewrite& rw, Value x, Value model);

/// Zeros of the dtype and on the device of `model`, likewise.
Value zeros_like(Rewrite& rw, Value model, Arg::List sizes);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/casts_impl.hpp"
#endif
