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

#include <cstdint>
#include <span>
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

/// `candidates` has an entry for each vertex. Any subset of the groups can be fused without making a cycle.
Result<std::vector<Group>> plan_groups(const Dag& dag, std::span<const Candidate> candidates, GroupLimits limits = {});

/// A topological order in which the members of each planned group are neighbours, in the group's order. Only the
/// members and what depends on them are delayed, as moving more would lengthen lifetimes for nothing.
std::vector<std::uint32_t> order_for_groups(const Dag& dag, std::span<const Group> groups);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/planner_impl.hpp"
#endif
