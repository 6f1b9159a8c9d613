// Shrinks a graph that fails verification to a small graph that fails too.
#pragma once

#include <optional>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// Returns a small part of `graph`, near `suspects`, for which `fails` is still true. Returns nothing if not even the
/// whole graph fails.
std::optional<Graph> reduce(const Graph& graph, const std::vector<Node>& suspects,
                            FunctionRef<bool(const Graph&)> fails);

/// Returns the graph with less weight data, provided that `fails` is still true for it. The first try drops the data of
/// large weights, so that verification draws their values. The second try cuts each large storage down to the part that
/// its weight spans. If neither try fails, the graph is returned unchanged.
Graph without_large_weights(const Graph& graph, FunctionRef<bool(const Graph&)> fails);

}  // namespace weft::inline v1::detail
