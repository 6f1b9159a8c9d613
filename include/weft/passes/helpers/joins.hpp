// Stacks the operands of a group, without a copy wherever they already lie side by side.
#pragma once

#include <cstdint>

#include "weft/passes/helpers/reshaping.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// Whether the value holds the same elements wherever a new node may read it.
bool is_immutable(const Rewrite& rw, Value value);

Value slice_of(Rewrite& rw, const Piece& block);

bool all_same(const Values& values);

/// The elements of stack(parts), for a new node that only reads them. It copies and reshapes as little as it can.
Value stacked(Rewrite& rw, const Values& parts);

/// The same with `rank` dimensions. Parts broadcast from the right, so those that they lack go after the first.
Value stacked_for_rank(Rewrite& rw, const Values& parts, std::int64_t rank);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/joins_impl.hpp"
#endif
