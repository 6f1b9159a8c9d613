#pragma once

#include <functional>
#include <numeric>
#include <queue>

#include "weft/support/dag.hpp"

namespace weft::inline v1 {

WEFT_INLINE Dag::Dag(std::size_t vertex_count, std::span<const Edge> edges)
    : starts_(vertex_count + 1), successors_(edges.size()) {
  for (const Edge edge : edges) ++starts_[edge.from];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const Edge edge : edges) successors_[--starts_[edge.from]] = edge.to;
}

WEFT_INLINE std::span<const std::uint32_t> Dag::successors(std::size_t vertex) const {
  return std::span(successors_).subspan(starts_[vertex], starts_[vertex + 1] - starts_[vertex]);
}

WEFT_INLINE std::vector<std::uint32_t> Dag::in_degrees() const {
  std::vector<std::uint32_t> degrees(size());
  for (const std::uint32_t to : successors_) ++degrees[to];
  return degrees;
}

WEFT_INLINE std::vector<std::uint32_t> stable_topological_order(const Dag& dag, std::span<const std::uint32_t> ranks) {
  std::vector<std::uint32_t> waiting = dag.in_degrees(), order;
  std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> ready;
  const auto push = [&](std::uint32_t v) { ready.push(std::uint64_t{ranks.empty() ? v : ranks[v]} << 32 | v); };
  for (std::uint32_t v = 0; v < dag.size(); ++v) {
    if (waiting[v] == 0) push(v);
  }
  while (!ready.empty()) {
    order.push_back(static_cast<std::uint32_t>(ready.top()));
    ready.pop();
    for (const std::uint32_t next : dag.successors(order.back())) {
      if (--waiting[next] == 0) push(next);
    }
  }
  return order;
}

}  // namespace weft::inline v1
