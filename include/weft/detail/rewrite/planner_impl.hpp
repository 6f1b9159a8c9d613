#pragma once

#include <numeric>
#include <queue>
#include <unordered_map>
#include <utility>

#include "weft/detail/rewrite/groups/planning.hpp"
#include "weft/rewrite/planner.hpp"

namespace weft::inline v1 {

WEFT_INLINE Result<std::vector<Group>> plan_groups(const Dag& dag, std::span<const Candidate> candidates,
                                                   GroupLimits limits) {
  if (candidates.size() != dag.size()) return invalid("there must be one candidate entry for each vertex");
  if (limits.min_size == 0 || limits.max_size == 0) return invalid("a group's size limits must be positive");
  std::vector<std::uint32_t> order = stable_topological_order(dag);
  if (order.size() != dag.size()) return invalid("the graph has a cycle");
  WEFT_ASSIGN(const std::vector<std::uint32_t> keys, detail::viable_keys(candidates, limits.min_size));
  const std::vector<detail::Height> height = detail::heights(dag, order, keys, candidates);

  order = std::vector<std::uint32_t>();  // This sweep is where a large graph needs the most memory.
  std::vector<std::uint32_t> waiting = dag.in_degrees(), runnable;
  std::unordered_map<std::uint32_t, Group> parked;
  std::vector<Group> groups;
  std::vector<bool> released(dag.size());
  // The vertices are stored complemented, so that the lowest vertex wins among equal heights.
  std::priority_queue<std::pair<detail::Height, std::uint32_t>> tallest;
  const auto make_ready = [&](std::uint32_t v) {
    if (keys[v] == Candidate::no_key) return runnable.push_back(v);
    parked[keys[v]].push_back(v);
    tallest.emplace(height[v], ~v);
  };
  for (std::uint32_t v = 0; v < dag.size(); ++v) {
    if (waiting[v] == 0) make_ready(v);
  }
  while (!runnable.empty() || !tallest.empty()) {
    if (runnable.empty()) {
      const std::uint32_t leader = ~tallest.top().second;
      tallest.pop();
      if (released[leader]) continue;
      runnable = std::move(parked.extract(keys[leader]).mapped());
      std::ranges::sort(runnable);
      for (const std::uint32_t member : runnable) released[member] = true;
      detail::cut_group(runnable, candidates, limits, groups);
    }
    const std::uint32_t v = runnable.back();
    runnable.pop_back();
    for (const std::uint32_t next : dag.successors(v)) {
      if (--waiting[next] == 0) make_ready(next);
    }
  }
  return groups;
}

WEFT_INLINE std::vector<std::uint32_t> order_for_groups(const Dag& dag, std::span<const Group> groups) {
  std::vector<std::uint32_t> leader(dag.size());
  std::iota(leader.begin(), leader.end(), 0);
  std::vector<const Group*> led(dag.size());
  for (const Group& group : groups) {
    const std::uint32_t last = std::ranges::max(group);
    for (const std::uint32_t member : group) leader[member] = last;
    led[last] = &group;
  }
  std::vector<Dag::Edge> edges;
  for (std::uint32_t v = 0; v < dag.size(); ++v) {
    for (const std::uint32_t next : dag.successors(v)) edges.push_back({leader[v], leader[next]});
  }
  std::vector<std::uint32_t> order;
  for (const std::uint32_t v : stable_topological_order(Dag(dag.size(), edges))) {
    if (led[v]) {
      order.insert(order.end(), led[v]->begin(), led[v]->end());
    } else if (leader[v] == v) {
      order.push_back(v);
    }
  }
  return order;
}

}  // namespace weft::inline v1
