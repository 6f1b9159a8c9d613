#pragma once

#include "weft/analysis/summary.hpp"
#include "weft/detail/ir/walk.hpp"

namespace weft::inline v1 {

WEFT_INLINE Summary summarize(const Graph& graph) {
  Summary summary;
  detail::for_each_nested_node(graph, [&](Node node) {
    const OpFamily family = node.op().family;
    const bool moves = (family == OpFamily::copy || family == OpFamily::view) && node.result_count() > 0;
    ++summary.nodes;
    summary.gemms += family == OpFamily::gemm ? 1 : 0;
    summary.copies += moves && (node.effects().writes || node.result().aliasing() == Aliasing::fresh) ? 1 : 0;
  });
  for (const Output& output : graph.outputs()) summary.copies += output.kind == OutputKind::mutation ? 1 : 0;
  std::set<std::pair<const std::byte*, std::size_t>> storages;
  for (const Value value : graph.inputs()) {
    const Bytes& data = value.input()->data;
    if (data && storages.emplace(data.data(), data.size()).second) summary.weight_bytes += data.size();
    if (!data && value.input()->kind != InputKind::user)
      summary.weight_bytes += static_cast<std::size_t>(std::min(pass_helpers::estimated_bytes(value), 0x1p62));
  }
  return summary;
}

}  // namespace weft::inline v1
