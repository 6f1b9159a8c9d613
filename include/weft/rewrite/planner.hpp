// Finds groups of independent vertices with one key, in one sweep. It needs nothing of weft's IR.
//
// Kahn's algorithm emits other vertices at once and parks ready candidates by key. When nothing else is ready, the
// bucket with the tallest candidate is released as a group. Its members were ready together, so they are
// independent. And the releases are a topological order of the graph with every group contracted, so the groups
// together make no cycle, which groups that are only independent one by one can (A1 → B1, B2 → A2).
//
// A candidate's height is the most candidates on a path from it. Releasing the tallest first lets the shorter ones
// wait for siblings that are not ready yet. Light candidates do not add to that height, except to break ties, and a
// light candidate wins a tie with a heavy one. So light groups never keep heavy candidates from being ready together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/support/dag.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

/// Tells the planner whether, and with which other vertices, a vertex may be grouped.
struct Candidate {
  /// The key of a vertex that is not a candidate.
  static constexpr std::uint32_t no_key = UINT32_MAX;

  /// Vertices with equal keys may be grouped. A key must be `no_key` or less than the number of vertices.
  std::uint32_t key = no_key;
  /// The memory that the vertex keeps alive while its group runs, which counts towards `GroupLimits::max_bytes`.
  std::uint64_t bytes = 0;
  /// Whether grouping this vertex gains less than grouping others, as for an activation compared with a product.
  bool light = false;
};

/// Limits on the size of a group. A group that is too large is cut into several.
struct GroupLimits {
  std::size_t min_size = 2;              ///< The fewest members that a group may have.
  std::size_t max_size = SIZE_MAX;       ///< The most members that a group may have.
  std::uint64_t max_bytes = UINT64_MAX;  ///< The largest sum of `Candidate::bytes` that a group may have.
};

/// The vertices of one group. `plan_groups` lists them in increasing order.
using Group = std::vector<std::uint32_t>;

/// Finds disjoint groups of independent vertices with equal keys. Any subset of the groups can be fused without making
/// a cycle.
///
/// `candidates` must have one entry for each vertex of `dag`. Fails if it does not, if a key is out of range, if a size
/// limit is 0, or if `dag` has a cycle.
Result<std::vector<Group>> plan_groups(const Dag& dag, std::span<const Candidate> candidates, GroupLimits limits = {});

/// Returns a topological order of `dag` in which the members of each group are adjacent, in the order that the group
/// lists them.
///
/// `groups` must be groups that `plan_groups` found for `dag`, or non-empty parts of those. Only the members and the
/// vertices that depend on them are delayed, since moving other vertices would lengthen live ranges for no gain.
std::vector<std::uint32_t> order_for_groups(const Dag& dag, std::span<const Group> groups);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/planner_impl.hpp"
#endif
