#pragma once

#include <cstdint>

#include "weft/ir/graph.hpp"

namespace weft::fuzz {

/// Returns a program that PyTorch could run, rich in sibling groups, views, writes, broadcasts, mixed dtypes,
/// dimensions of size 0 and 1, and symbolic sizes. The same seed always gives the same program.
Graph random_graph(const Context& context, std::uint64_t seed);

}  // namespace weft::fuzz
