#pragma once

#include "weft/passes/helpers/joins.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE bool is_immutable(const Rewrite& rw, Value value) {
  const Node from = value.producer() ? value.producer() : rw.graph().first_node();
  return !rw.is_staged(value) && !rw.storage().is_written(value) && !rw.storage().first_barrier(from);
}

WEFT_INLINE Value slice_of(Rewrite& rw, const Piece& block) {
  if (block.is_whole()) return block.source;
  return rw("aten.slice.Tensor", {block.source, block.dim, block.start.constant(), block.end().constant()});
}

WEFT_INLINE bool all_same(const Values& values) { return std::ranges::count(values, values[0]) == std::ssize(values); }

}  // namespace weft::inline v1::pass_helpers
