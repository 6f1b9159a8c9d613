#pragma once

#include "weft/analysis/gradients.hpp"
#include "weft/detail/analysis/gradient_tracking.hpp"

namespace weft::inline v1 {

WEFT_INLINE SideTable<ValueId, Tracked> gradient_tracking(const Graph& graph, const StorageAnalysis& storage,
                                                          bool frozen) {
  return detail::GradientTracking(graph, storage, frozen).table();
}

}  // namespace weft::inline v1
