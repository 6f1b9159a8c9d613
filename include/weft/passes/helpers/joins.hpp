// Stacks the operands of a fusion's members, and avoids the copy if they are already neighbouring pieces of one tensor.
#pragma once

#include <cstdint>

#include "weft/passes/helpers/reshaping.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns whether `value` holds the same elements at every program point at which a new node may read it. That is the
/// case if nothing writes its storage and no barrier follows its definition. Returns false for a value that `rw` has
/// built.
bool is_immutable(const Rewrite& rw, Value value);

/// Returns the slice of `block.source` that `block` describes, or the source itself if the block covers all of it.
/// Unless the block covers the whole source, its start and end must be constants.
Value slice_of(Rewrite& rw, const Piece& block);

/// Returns whether all of `values` are one and the same value. `values` must not be empty.
bool all_same(const Values& values);

/// Returns a value with the elements of `stack(parts)`, using as few copies and reshapes as possible. The result may be
/// a view of an existing tensor, so new nodes may only read it. `parts` must not be empty, and must have one shape.
Value stacked(Rewrite& rw, const Values& parts);

/// Returns `stacked(rw, parts)`, with dimensions of size 1 inserted after the first until it has at least `rank`
/// dimensions. Broadcasting aligns shapes from the right, so each part then broadcasts as it did before it was stacked.
Value stacked_for_rank(Rewrite& rw, const Values& parts, std::int64_t rank);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/joins_impl.hpp"
#endif
