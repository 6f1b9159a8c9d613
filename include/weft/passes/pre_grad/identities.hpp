// The passes that drop ops whose result equals their operand.
//
// Such an op may still make a copy. The copy stays if a write or the caller could tell it from the original.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"

namespace weft::inline v1::passes {

/// Drops `alias`, `clone`, and dropouts that drop nothing because they are in eval mode or have `p = 0`.
///
///     alias(x)  =  clone(x)  =  dropout(x, p, train=false)  =  x
///
/// A clone that changes the strides is left alone, since it may be there to speed up its users. A copy also stays if
/// dropping it would break the `Contract`. The pass has no options.
Pass remove_identity();

/// Drops a cast to the dtype that the value already has.
///
///     to(x, dtype of x)  =  x
///
/// A cast is left alone if it changes the device or the strides, or pins the memory. It also stays if dropping it would
/// break the `Contract`. The pass belongs to the freezing stage, but works in every mode. It has no options.
Pass unnecessary_dtype_convert();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/identities_impl.hpp"
#endif
