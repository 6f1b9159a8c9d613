#pragma once

#include <optional>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// A small part of `graph`, near `suspects`, that still `fails`. None if not even all of it does.
std::optional<Graph> reduce(const Graph& graph, const std::vector<Node>& suspects,
                            FunctionRef<bool(const Graph&)> fails);

/// The graph with less data, if it then still `fails`: large weights have none, so that they are drawn, or else views
/// of large storages have only the part that they span.
Graph without_large_weights(const Graph& graph, FunctionRef<bool(const Graph&)> fails);

}  // namespace weft::inline v1::detail
