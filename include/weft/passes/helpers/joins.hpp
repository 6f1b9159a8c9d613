// Helps to take the parts of a join from the tensor that they were cut from.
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

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/joins_impl.hpp"
#endif
