// Splits a group into parts whose members lie within a few steps upstream of one common vertex.
#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "weft/rewrite/planner.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1::detail {

/// Returns the vertices at most `depth` steps downstream of `start`, nearest first. The extra vertex `dag.size()`
/// stands for the graph's outputs, and is a successor of every vertex for which `is_returned` is true.
inline std::vector<std::uint32_t> downstream(const Dag& dag, std::uint32_t start, std::int64_t depth,
                                             FunctionRef<bool(std::uint32_t)> is_returned) {
  constexpr std::size_t max_visits = 256;  // Keeps the search linear, whatever the depth.
  std::vector<std::uint32_t> found{start};
  std::size_t visits = 0;
  const auto visit = [&](std::uint32_t v) {
    if (std::ranges::find(found, v) == found.end()) found.push_back(v);
    return ++visits < max_visits;
  };
  for (std::size_t next = 0; depth > 0 && next < found.size() && visits < max_visits; --depth) {
    for (const std::size_t level_end = found.size(); next < level_end && visits < max_visits; ++next) {
      const std::uint32_t v = found[next];
      if (v == dag.size()) continue;
      if (is_returned(v)) visit(static_cast<std::uint32_t>(dag.size()));
      for (const std::uint32_t successor : dag.successors(v)) {
        if (!visit(successor)) break;
      }
    }
  }
  return {found.begin() + 1, found.end()};
}

/// Splits `group` into parts whose members all lie at most `depth` steps upstream of one vertex. The vertex that is
/// downstream of the most members gets its part first. A member that would be alone in its part is dropped.
inline std::vector<Group> split_by_common_user(const Dag& dag, const Group& group, std::int64_t depth,
                                               FunctionRef<bool(std::uint32_t)> is_returned) {
  std::map<std::uint32_t, std::vector<std::size_t>> upstream;
  for (std::size_t i = 0; i < group.size(); ++i) {
    for (const std::uint32_t v : downstream(dag, group[i], depth, is_returned)) upstream[v].push_back(i);
  }
  std::multimap<std::size_t, std::span<const std::size_t>, std::greater<>> by_member_count;
  for (const auto& entry : upstream) by_member_count.emplace(entry.second.size(), entry.second);

  std::vector<Group> parts;
  std::vector<bool> taken(group.size());
  for (const auto& [size, members] : by_member_count) {
    if (std::ranges::count_if(members, [&](std::size_t i) { return !taken[i]; }) < 2) continue;
    parts.emplace_back();
    for (const std::size_t i : members) {
      if (!taken[i]) parts.back().push_back(group[i]);
      taken[i] = true;
    }
  }
  return parts;
}

}  // namespace weft::inline v1::detail
