// Runs one fusion on a graph: plans the groups, makes the members of each group adjacent, and commits each group.
#pragma once

#include "weft/detail/ir/fused.hpp"
#include "weft/detail/rewrite/groups/group_search.hpp"

namespace weft::inline v1::detail {

/// The reason for declining a group that is smaller than `limits.min_size`.
inline std::string too_few_members(const GroupLimits& limits) {
  return fmt::format("a group needs at least {} members", limits.min_size);
}

/// Sorts the graph's nodes by `rank`, their position before the groups were arranged, as far as their dependencies
/// allow.
inline void restore_order(Rewriter& rewriter, const SideTable<NodeId, std::uint32_t>& rank) {
  GroupSearch now(rewriter);
  std::vector<std::uint32_t> ranks;
  ranks.reserve(now.nodes().size());
  for (const Node node : now.nodes()) ranks.push_back(rank.get(node));
  rewriter.reorder(now.nodes(stable_topological_order(now.dag(), ranks)));
}

/// Fuses each group in a rewrite of its own, by calling `fuse` with the group's index and those of its members that are
/// still in the graph. `groups` must be in topological order, and the members of each must already be adjacent in the
/// graph. If any group is not fused, the original order of the nodes is restored as far as possible.
inline void commit_groups(Rewriter& rewriter, const GroupSearch& search, const std::vector<Group>& groups,
                          FunctionRef<std::optional<Edit>(std::size_t, std::span<const Node>)> fuse) {
  SideTable<NodeId, std::uint32_t> rank;
  for (std::uint32_t v = 0; v < search.nodes().size(); ++v) rank[search.nodes()[v]] = v;
  bool all_fused = true;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const Group& group = groups[g];
    std::vector<Node> members = search.nodes(group);
    std::erase_if(members, [](Node member) { return !member.is_placed(); });
    const std::optional<Edit> edit =
        members.size() < std::min<std::size_t>(group.size(), 2) ? std::nullopt : fuse(g, members);
    all_fused = all_fused && (edit || members.empty());
    const std::uint32_t last = std::ranges::max(group);
    for (std::size_t i = 0; edit && i < edit->added.size(); ++i) {
      const Node added = edit->added[i];
      rank[added] = last;
      const OpFamily family = added.op().family;
      if (members.size() > 1 && family != OpFamily::view && family != OpFamily::copy && family != OpFamily::scalar &&
          family != OpFamily::factory)
        rewriter.annotate(added, fused_mark, std::to_string(members.size()));
    }
  }
  if (!all_fused) restore_order(rewriter, rank);
}

/// Plans and fuses the groups of `request`.
inline Status fuse_groups(Rewriter& rewriter, const FusionRequest& request) {
  if (request.limits.max_size == 0) return invalid("a group's size limits must be positive");
  GroupSearch search(rewriter);
  const std::vector<KeyedVertex> claims = search.keyed_vertices(request.fusion);
  if (claims.empty()) return {};
  std::vector<Candidate> candidates(search.nodes().size());
  for (const auto [vertex, key] : claims) candidates[vertex] = search.candidate(vertex, key);

  const auto request_of = [&](std::uint32_t) -> const FusionRequest& { return request; };
  WEFT_ASSIGN(std::vector<Group> groups, search.find_groups(candidates, request_of));
  const auto is_too_small = [&](const Group& group) { return group.size() < request.limits.min_size; };
  for (const Group& group : groups) {
    if (is_too_small(group)) rewriter.policy().declined(search.nodes(group), too_few_members(request.limits));
  }
  std::erase_if(groups, is_too_small);
  if (groups.empty()) return {};
  search.line_up(groups);
  rewriter.reorder(search.nodes(order_for_groups(search.dag(), groups)));
  commit_groups(rewriter, search, groups, [&](std::size_t, std::span<const Node> members) {
    return rewriter.attempt(members, [&](Rewrite& rw) { request.fusion.fuse(members, rw); });
  });
  return {};
}

}  // namespace weft::inline v1::detail
