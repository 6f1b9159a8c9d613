// Brings the recorded offsets and aliasing of values up to date after a pass.
//
// Commit propagates a change of layout only as far as the change can matter, because propagating every change to its
// end would take quadratic time. The types beyond that point are safe, but differ from what inference would now give,
// so saving the graph and loading it again would change the graph. One sweep after each pass removes the differences.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/graph_arrays.hpp"
#include "weft/detail/ir/inference.hpp"

namespace weft::inline v1::detail {

/// Updates the storage offsets of scatters and of their views. Also records whether a reshape is a view or a copy,
/// where that was unknown before and can now be inferred.
inline void refresh_views(Graph& graph) {
  SideTable<ValueId, bool> has_moved;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (node.result_count() == 0 || node.operand_count() == 0 || !node.op().is_known()) continue;
    const Value first = node.result();
    const bool is_undecided = first.aliasing() == Aliasing::maybe_view && node.layout_use() < LayoutUse::opaque;
    if (!is_undecided && !has_moved.get(first.base()) && !copies_the_storage(node)) continue;
    const Result<Inferred> inferred = infer_again(node);
    if (!inferred || inferred->results.size() != node.result_count()) continue;
    if (is_undecided) GraphData::of(graph)[first.id()].aliasing = inferred->results[0].aliasing;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const TensorMeta *recorded = node.result(i).type().tensor(), *now = inferred->results[i].type.tensor();
      if (!recorded || !recorded->layout || !now->layout || recorded->layout->offset == now->layout->offset) continue;
      TensorMeta moved = *recorded;
      moved.layout->offset = now->layout->offset;
      graph.set_type(node.result(i), std::move(moved));
      has_moved[node.result(i)] = true;
    }
  }
}

}  // namespace weft::inline v1::detail
