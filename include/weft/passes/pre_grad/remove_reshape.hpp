// The passes that remove needless reshapes and permutations.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes {

/// Collapses chains of reshapes, and drops reshapes that change nothing.
///
///     reshape(reshape(x, a), b)  =  reshape(x, b)
///     reshape(x, sizes of x)     =  x
///     cat(unsqueeze(x_i, d), d)  =  stack(x_i, d)
///
/// Any op that only changes the shape counts as a reshape, such as `view`, `flatten`, `squeeze` or `unsqueeze`. A chain
/// does not extend through a value that has other users. It is left alone if a single reshape would need a copy that
/// the chain did not make, or if the symbolic sizes of the result cannot be written as an argument.
///
/// The pass has no options.
Pass remove_reshape();

/// Shortens a chain of reshapes and permutations, none of which copies, to at most one of each.
///
///     permute(reshape(permute(reshape(x))))  =  permute(reshape(x))
///
/// Batching leaves such chains, and eager PyTorch pays for every view. The chain's strides must be known. A chain is
/// left alone unless its replacement has fewer nodes than would go.
///
/// The pass has no options.
Pass merge_views();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/remove_reshape_impl.hpp"
#endif
