// Finds groups of independent vertices with one key, in one sweep. It needs nothing of weft's IR.
//
// Kahn's algorithm emits other vertices at once and parks ready candidates by key. When nothing else is ready, the
// bucket with the tallest candidate is released as a group. Its members were ready together, so they are
// independent. And the releases are a topological order of the graph with every group contracted, so the groups
// together make no cycle, which groups that are only independent one by one can (A1 → B1, B2 → A2).
//
// A candidate's height is the most candidates on a path from it. Releasing the tallest first lets the shorter ones
// wait for siblings that are not ready yet. Light candidates count only among themselves, and go first, so that they
// never keep the others from meeting.
#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "weft/support/dag.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

struct Candidate {
  static constexpr std::uint32_t no_key = UINT32_MAX;

  /// Vertices with one key may be grouped. A key is below the number of vertices.
  std::uint32_t key = no_key;
  /// What the member keeps alive while its group runs.
  std::uint64_t bytes = 0;
  /// Its group matters less than those of the others, as that of an activation does beside a product.
  bool light = false;
};

struct GroupLimits {
  std::size_t min_size = 2;
  std::size_t max_size = SIZE_MAX;
  std::uint64_t max_bytes = UINT64_MAX;
};

/// Vertices, which `plan_groups` gives in increasing order.
using Group = std::vector<std::uint32_t>;

namespace detail {

/// Cuts into parts of nearly one size, so that no short remainder is left unfused.
inline void cut_group(const Group& members, std::span<const Candidate> candidates, const GroupLimits& limits,
                      std::vector<Group>& groups) {
  const std::size_t parts = (members.size() - 1) / limits.max_size + 1;
  const std::size_t even = std::min(std::max((members.size() - 1) / parts + 1, limits.min_size), limits.max_size);
  Group group;
  std::uint64_t bytes = 0;
  const auto finish = [&] {
    if (group.size() >= limits.min_size) groups.push_back(group);
    group.clear();
    bytes = 0;
  };
  for (const std::uint32_t member : members) {
    const std::uint64_t own = std::min(candidates[member].bytes, limits.max_bytes);
    if (group.size() == even || own > limits.max_bytes - bytes) finish();
    group.push_back(member);
    bytes += own;
  }
  finish();
}

/// The greater goes first.
struct Height {
  std::uint32_t heavy = 0;
  bool light = false;
  std::uint32_t all = 0;

  auto operator<=>(const Height&) const = default;
};

inline std::vector<Height> heights(const Dag& dag, std::span<const std::uint32_t> order,
                                   std::span<const std::uint32_t> keys, std::span<const Candidate> candidates) {
  std::vector<Height> height(dag.size());
  for (auto v = order.rbegin(); v != order.rend(); ++v) {
    auto& [heavy, light, all] = height[*v];
    for (const std::uint32_t next : dag.successors(*v)) {
      heavy = std::max(heavy, height[next].heavy);
      all = std::max(all, height[next].all);
    }
    if (keys[*v] == Candidate::no_key) continue;
    light = candidates[*v].light;
    heavy += light ? 0 : 1;
    ++all;
  }
  return height;
}

/// Each vertex's key. One that too few have is dropped, so that its vertices hold nothing up.
inline Result<std::vector<std::uint32_t>> viable_keys(std::span<const Candidate> candidates, std::size_t min_size) {
  std::vector<std::uint32_t> counts(candidates.size()), keys;
  for (const Candidate& candidate : candidates) {
    if (candidate.key == Candidate::no_key) continue;
    if (candidate.key >= counts.size()) return invalid("the key {} is not below the number of vertices", candidate.key);
    ++counts[candidate.key];
  }
  for (const Candidate& candidate : candidates) {
    const bool viable = candidate.key != Candidate::no_key && counts[candidate.key] >= min_size;
    keys.push_back(viable ? candidate.key : Candidate::no_key);
  }
  return keys;
}

}  // namespace detail

/// `candidates` has an entry for each vertex. Any subset of the groups can be fused without making a cycle.
inline Result<std::vector<Group>> plan_groups(const Dag& dag, std::span<const Candidate> candidates,
                                              GroupLimits limits = {}) {
  if (candidates.size() != dag.size()) return invalid("there must be one candidate entry for each vertex");
  if (limits.min_size == 0 || limits.max_size == 0) return invalid("a group's size limits must be positive");
  const std::vector<std::uint32_t> order = stable_topological_order(dag);
  if (order.size() != dag.size()) return invalid("the graph has a cycle");
  WEFT_ASSIGN(const std::vector<std::uint32_t> keys, detail::viable_keys(candidates, limits.min_size));
  const std::vector<detail::Height> height = detail::heights(dag, order, keys, candidates);

  std::vector<std::uint32_t> waiting = dag.in_degrees(), runnable;
  std::vector<Group> parked(dag.size()), groups;
  std::vector<bool> released(dag.size());
  std::priority_queue<std::pair<detail::Height, std::uint32_t>> tallest;  // Then the lowest vertex.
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
      runnable = std::exchange(parked[keys[leader]], {});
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

/// A topological order in which the members of each planned group are neighbours, in the group's order. Only the
/// members and what depends on them are delayed, as moving more would lengthen lifetimes for nothing.
inline std::vector<std::uint32_t> order_for_groups(const Dag& dag, std::span<const Group> groups) {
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
