// Counts what a graph holds, so that the graph can be compared before and after it is optimised.
#pragma once

#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

/// The main figures of a graph. The counts of nodes include the nodes of subgraphs.
struct Summary {
  /// The number of nodes.
  std::size_t nodes = 0;
  /// The number of matrix products. A batched or grouped product counts as one.
  std::size_t gemms = 0;
  /// The number of operations that only move elements: clones, casts, joins, scatters, reshapes that cannot be views,
  /// and write-backs to inputs.
  std::size_t copies = 0;
  /// The size of the weights and constants, in bytes. Tied weights count once, and a weight without data is estimated.
  std::size_t weight_bytes = 0;
};

/// Returns the figures of `graph`.
Summary summarize(const Graph& graph);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/summary_impl.hpp"
#endif
