#pragma once

#include <cstdint>

#include "weft/ir/graph.hpp"

namespace weft::fuzz {

/// A program that PyTorch could run, rich in sibling groups, views, writes, broadcasts, mixed dtypes, dimensions of
/// size 0 and 1, and symbolic sizes. One seed always gives the same.
Graph random_graph(const Context& context, std::uint64_t seed);

}  // namespace weft::fuzz
