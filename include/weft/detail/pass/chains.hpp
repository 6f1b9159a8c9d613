// Chooses which groups to fuse. A group that is slower when fused on its own may still gain as part of a chain, because
// the stack that begins the group cancels against the unbind that ends the previous group.
//
// A backward sweep computes how much fusing each group is worth to the groups after it, and a forward sweep decides.
// The choice is optimal if no group has more than one predecessor. Finally the costs of each chain are added up, and a
// chain is dropped unless it gains as a whole.
#pragma once

#include <span>

#include "weft/detail/support/disjoint_sets.hpp"

namespace weft::inline v1::detail {

/// The cost of one group's nodes before and after they are fused, without the savings of any links.
struct GroupCost {
  double before = 0, after = 0;
  /// The part of `after` that is spent on unbinding the results. This part is saved if every group to which this group
  /// has a link is fused too.
  double unbinding = 0;
};

/// Says that the group `to` stacks results of the group `from`, so that fusing both groups saves `saving`.
struct GroupLink {
  std::uint32_t from, to;
  double saving;
};

/// The totals of a chain: a set of linked groups that are either all chosen for fusion or all declined.
struct ChainCost {
  bool chosen = false;
  std::size_t groups = 0;
  double before = 0, after = 0;
};

/// Returns, for each group, the totals of the chain that contains the group. A declined chain is priced as if it were
/// fused.
inline std::vector<ChainCost> add_up_chains(std::span<const GroupCost> groups, std::span<const GroupLink> links,
                                            const std::vector<bool>& chosen) {
  DisjointSets chains(groups.size());
  std::vector<bool> keeps_unbinding(groups.size());
  for (const auto& [from, to, saving] : links) {
    if (chosen[from] == chosen[to]) chains.join(from, to);
    if (chosen[from] && !chosen[to]) keeps_unbinding[from] = true;
  }
  std::vector<ChainCost> totals(groups.size());
  for (std::uint32_t i = 0; i < groups.size(); ++i) {
    ChainCost& total = totals[chains.find(i)];
    total = {chosen[i], total.groups + 1, total.before + groups[i].before,
             total.after + groups[i].after - (keeps_unbinding[i] ? 0 : groups[i].unbinding)};
  }
  for (const auto& [from, to, saving] : links) totals[chains.find(chosen[from] ? to : from)].after -= saving;
  for (std::uint32_t i = 0; i < groups.size(); ++i) totals[i] = totals[chains.find(i)];
  return totals;
}

/// Decides which groups to fuse, and returns for each group the totals of its chain. Each link must lead from an
/// earlier group to a later group, and `links` must be sorted by `to`. A chain is chosen only if it gains more than the
/// fraction `uncertainty`.
inline std::vector<ChainCost> choose_chains(std::span<const GroupCost> groups, std::span<const GroupLink> links,
                                            double uncertainty) {
  // A group's worth is the time that fusing it saves. It starts as what the group saves on its own.
  std::vector<double> links_out(groups.size()), worth;
  for (const GroupLink& link : links) ++links_out[link.from];
  for (std::size_t i = 0; i < groups.size(); ++i) {
    worth.push_back(groups[i].before / (1 + uncertainty) - groups[i].after +
                    (links_out[i] == 0 ? groups[i].unbinding : 0));
  }
  const auto gain = [&](const GroupLink& link) {
    return link.saving + groups[link.from].unbinding / links_out[link.from];
  };
  // The backward sweep adds how much more the later groups would save if this group were fused.
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    worth[link->from] += std::max(worth[link->to] + gain(*link), 0.0) - std::max(worth[link->to], 0.0);
  }
  // The forward sweep adds the gain of each link from a group that will be fused.
  for (const GroupLink& link : links) worth[link.to] += worth[link.from] > 0 ? gain(link) : 0;

  std::vector<bool> chosen(groups.size());
  for (std::size_t i = 0; i < groups.size(); ++i) chosen[i] = worth[i] > 0;
  const std::vector<ChainCost> totals = add_up_chains(groups, links, chosen);
  for (std::size_t i = 0; i < groups.size(); ++i)
    chosen[i] = chosen[i] && totals[i].after * (1 + uncertainty) < totals[i].before;
  return add_up_chains(groups, links, chosen);
}

}  // namespace weft::inline v1::detail
