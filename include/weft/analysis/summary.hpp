#pragma once

#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

/// The figures by which to compare a graph before and after. Subgraphs count too.
struct Summary {
  std::size_t nodes = 0;
  /// A batched or grouped product is one.
  std::size_t gemms = 0;
  /// What only moves elements: clones, casts, joins, scatters, reshapes that are no views, and write-backs.
  std::size_t copies = 0;
  /// Of weights and constants. Tied ones count once.
  std::size_t weight_bytes = 0;
};

Summary summarize(const Graph& graph);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/summary_impl.hpp"
#endif
