#pragma once

#include "verify/trial.hpp"

namespace weft::inline v1::detail {

/// Like `compare`, for an `after` that was edited from a copy of `before`, so that ids pair their nodes. Ops that have
/// no kernel are then no obstacle, as long as they have been left alone. Subgraphs that differ are compared on their
/// own too.
Comparison compare_edited(const Graph& before, const Graph& after, const Contract& contract,
                          const VerifyOptions& options);

}  // namespace weft::inline v1::detail
