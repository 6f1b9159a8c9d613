// Commit follows a change of layout only as far as it matters, since following each to its end would be quadratic. What
// it leaves behind is safe, but not what inference would say now, so the graph would change by being saved and read
// again. One sweep after a pass settles that.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/graph_arrays.hpp"
#include "weft/detail/ir/inference.hpp"

namespace weft::inline v1::detail {

/// Updates the offsets of scatters and of their views, and settles whether a reshape is a view where that is known by
/// now.
inline void refresh_views(Graph& graph) {
  SideTable<ValueId, bool> has_moved;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (node.result_count() == 0 || node.operand_count() == 0 || !node.op().is_known()) continue;
    const Value first = node.result();
    const bool is_open = first.aliasing() == Aliasing::maybe_view && node.layout_use() < LayoutUse::opaque;
    if (!is_open && !has_moved.get(first.base()) && !copies_the_storage(node)) continue;
    const Result<Inferred> inferred = infer_again(node);
    if (!inferred || inferred->results.size() != node.result_count()) continue;
    if (is_open) GraphData::of(graph)[first.id()].aliasing = inferred->results[0].aliasing;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const TensorMeta *held = node.result(i).type().tensor(), *now = inferred->results[i].type.tensor();
      if (!held || !held->layout || !now->layout || held->layout->offset == now->layout->offset) continue;
      TensorMeta moved = *held;
      moved.layout->offset = now->layout->offset;
      graph.set_type(node.result(i), std::move(moved));
      has_moved[node.result(i)] = true;
    }
  }
}

}  // namespace weft::inline v1::detail
