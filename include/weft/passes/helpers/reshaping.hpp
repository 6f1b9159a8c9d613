// Builds reshapes and permutations, also of tensors with symbolic sizes.
#pragma once

#include <cstdint>

#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns the arguments of `node`, with the first replaced by `x`.
CallArgs args_with_input(Node node, Value x);

/// Returns whether `sizes` can be written as the argument of a reshape, given tensors from which the sizes in `known`
/// can be read. Each size must be a product of a constant and sizes in `known`. One size may be no such product, and is
/// then written as -1, provided that all the others are positive constants.
bool can_express_sizes(const Sizes& sizes, const Sizes& known);

/// Returns `x` reshaped to `sizes`, or `x` itself if it already has those sizes.
///
/// Symbolic sizes are read from `x`, or else from `other`, which may be null. The rewrite is declined if
/// `can_express_sizes` is false for the sizes of those two tensors. `x` is copied first if its symbolic sizes leave it
/// open whether the reshape would be a view.
Value reshape_to(Rewrite& rw, Value x, const Sizes& sizes, Value other = {});

/// Like `reshape_to`, but reads symbolic sizes from any of `others`, which may be tensors or integers.
Value reshape_with(Rewrite& rw, Value x, const Sizes& sizes, const Values& others);

/// Returns `x` with the dimensions from `first` to `last`, inclusive, merged into one. Neither index may be negative.
/// Returns `x` itself if the two are equal.
Value merge_dims(Rewrite& rw, Value x, std::int64_t first, std::int64_t last);

/// Returns a view of `x` in which dimension `from` has moved to position `to`. Neither index may be negative. Returns
/// `x` itself if the two are equal.
Value move_dim(Rewrite& rw, Value x, std::int64_t from, std::int64_t to);

/// Returns `sizes` with `size` inserted at position `dim`, which must be between 0 and the number of sizes.
Sizes with_dim(Sizes sizes, std::int64_t dim, Size size);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/reshaping_impl.hpp"
#endif
