// The steps of `plan_groups`: choosing the keys that can form a group, ranking the candidates, and cutting large
// groups.
#pragma once

#include <algorithm>

#include "weft/rewrite/planner.hpp"

namespace weft::inline v1::detail {

/// Cuts `members` into groups that respect `limits`, and appends those to `groups`. The groups have nearly equal sizes,
/// so that no short remainder is left unfused.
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

/// The priority of a candidate. The fields are compared in order, and the greater height is released first.
struct Height {
  /// Twice the most candidates that are not light on any path from the vertex, plus 1 if the vertex itself is a light
  /// candidate.
  std::uint32_t heavy = 0;
  /// The most candidates of either kind on any path from the vertex.
  std::uint32_t all = 0;

  auto operator<=>(const Height&) const = default;
};

/// Returns the height of each vertex. `order` must be a topological order of `dag`.
inline std::vector<Height> heights(const Dag& dag, std::span<const std::uint32_t> order,
                                   std::span<const std::uint32_t> keys, std::span<const Candidate> candidates) {
  std::vector<Height> height(dag.size());
  for (auto v = order.rbegin(); v != order.rend(); ++v) {
    auto& [heavy, all] = height[*v];
    for (const std::uint32_t next : dag.successors(*v)) {
      heavy = std::max(heavy, height[next].heavy / 2 * 2);
      all = std::max(all, height[next].all);
    }
    if (keys[*v] == Candidate::no_key) continue;
    heavy += candidates[*v].light ? 1 : 2;
    ++all;
  }
  return height;
}

/// Returns the key of each vertex. A key that fewer than `min_size` vertices have becomes `no_key`, so that those
/// vertices are not parked and delay nothing.
inline Result<std::vector<std::uint32_t>> viable_keys(std::span<const Candidate> candidates, std::size_t min_size) {
  std::vector<std::uint32_t> counts(candidates.size()), keys;
  keys.reserve(candidates.size());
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

}  // namespace weft::inline v1::detail
