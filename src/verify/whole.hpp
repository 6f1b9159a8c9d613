// Compares a whole graph with the result of rewriting it.
#pragma once

#include "verify/trial.hpp"

namespace weft::inline v1::detail {

/// Works like `compare`, for an `after` that was made by editing a copy of `before`, so that a node has the same id in
/// both graphs. Ops that have no kernel are then no obstacle, as long as no rewrite has changed them. Subgraphs that
/// differ are also compared on their own.
Comparison compare_edited(const Graph& before, const Graph& after, const Contract& contract,
                          const VerifyOptions& options);

}  // namespace weft::inline v1::detail
