// The pass that removes needless reshapes.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes {

/// Collapses chains of reshapes, and drops reshapes that change nothing.
///
///     reshape(reshape(x, a), b)  =  reshape(x, b)
///     reshape(x, sizes of x)     =  x
///
/// Any op that only changes the shape counts as a reshape, such as `view`, `flatten`, `squeeze` or `unsqueeze`. A chain
/// does not extend through a value that has other users. It is left alone if a single reshape would need a copy that
/// the chain did not make, or if the symbolic sizes of the result cannot be written as an argument.
///
/// The pass has no options.
Pass remove_reshape();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/remove_reshape_impl.hpp"
#endif
