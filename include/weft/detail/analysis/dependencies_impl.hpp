#pragma once

#include "weft/analysis/dependencies.hpp"

namespace weft::inline v1 {

WEFT_INLINE Dag dependencies(const std::vector<Node>& nodes, const StorageAnalysis& storage) {
  using Vertex = Id<Dag>;
  struct AccessHistory {
    Vertex last_write;
    std::vector<std::uint32_t> reads_since;
  };
  SideTable<NodeId, std::uint32_t> vertex_of;
  std::unordered_map<std::uint32_t, AccessHistory> histories;
  std::vector<Dag::Edge> edges;
  edges.reserve(2 * nodes.size());
  Vertex last_ordered, last_barrier;

  for (std::uint32_t v = 0; v < nodes.size(); ++v) {
    const Node node = nodes[v];
    vertex_of[node] = v;
    const auto after = [&](Vertex earlier) {
      // An operand's producer is often its last write too, and one edge is enough.
      const bool is_repeat = !edges.empty() && edges.back().from == earlier.index && edges.back().to == v;
      if (earlier && earlier.index != v && !is_repeat) edges.push_back({earlier.index, v});
    };
    after(last_barrier);
    if (is_barrier(node)) {
      for (std::uint32_t earlier = last_barrier ? last_barrier.index + 1 : 0; earlier < v; ++earlier)
        after(Vertex(earlier));
      last_barrier = Vertex(v);
    }
    if (node.effects().ordered) after(std::exchange(last_ordered, Vertex(v)));
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      if (operand.producer()) after(Vertex(vertex_of.get(operand.producer())));
      // Even a use that reads only metadata must not move across a write, since an unknown op may resize its operand.
      if (!storage.has_writers() || !storage.is_written(operand)) continue;
      AccessHistory& history = histories[storage.storage_of(operand).index];
      after(history.last_write);
      if (node.access(i) == Access::write) {
        for (const std::uint32_t read : history.reads_since) after(Vertex(read));
        history = {Vertex(v), {}};
      } else {
        history.reads_since.push_back(v);
      }
    }
  }
  return {nodes.size(), edges};
}

}  // namespace weft::inline v1
