// Builds reshapes to given sizes, symbolic ones too.
#pragma once

#include <cstdint>

#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// The node's arguments, with `x` as the first.
CallArgs args_with_input(Node node, Value x);

/// Whether a call can name the `sizes`: each is a constant or one of `known`, bar one that follows from the others.
bool can_express_sizes(const Sizes& sizes, const Sizes& known);

/// The same, but no node if `x` has the sizes already.
Value reshape_to(Rewrite& rw, Value x, const Sizes& sizes, Value other = {});

/// Merges the dimensions from `first` to `last`, both counted from the front.
Value merge_dims(Rewrite& rw, Value x, std::int64_t first, std::int64_t last);

Value move_dim(Rewrite& rw, Value x, std::int64_t from, std::int64_t to);

Sizes with_dim(Sizes sizes, std::int64_t dim, Size size);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/reshaping_impl.hpp"
#endif
