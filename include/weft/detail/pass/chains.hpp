// Chooses which stages of fusion to make. A stage that loses on its own may win in a chain, since the stack that it
// begins with cancels against the unbind of the stage before it.
//
// A backward sweep finds what each stage is worth to those after it, and a forward sweep decides. That is the best
// choice wherever a stage has one predecessor. Each chain is then added up, and dropped unless it wins as a whole.
#pragma once

#include <span>

#include "weft/detail/support/disjoint_sets.hpp"

namespace weft::inline v1::detail {

struct StageCost {
  double before = 0, after = 0;
  /// The part of `after` that goes if all links from this stage hold.
  double unbinding = 0;
};

/// What is saved if two stages are both made.
struct StageLink {
  std::uint32_t from, to;
  double saving;
};

/// Linked stages that are all made, or all not.
struct ChainCost {
  bool chosen = false;
  std::size_t stages = 0;
  double before = 0, after = 0;
};

/// The chain of each stage. One that is not chosen is priced as if it were.
inline std::vector<ChainCost> add_up_chains(std::span<const StageCost> stages, std::span<const StageLink> links,
                                            const std::vector<bool>& chosen) {
  DisjointSets chains(stages.size());
  std::vector<bool> keeps_unbinding(stages.size());
  for (const auto& [from, to, saving] : links) {
    if (chosen[from] == chosen[to]) chains.join(from, to);
    if (chosen[from] && !chosen[to]) keeps_unbinding[from] = true;
  }
  std::vector<ChainCost> totals(stages.size());
  for (std::uint32_t i = 0; i < stages.size(); ++i) {
    ChainCost& total = totals[chains.find(i)];
    total = {chosen[i], total.stages + 1, total.before + stages[i].before,
             total.after + stages[i].after - (keeps_unbinding[i] ? 0 : stages[i].unbinding)};
  }
  for (const auto& [from, to, saving] : links) totals[chains.find(chosen[from] ? to : from)].after -= saving;
  for (std::uint32_t i = 0; i < stages.size(); ++i) totals[i] = totals[chains.find(i)];
  return totals;
}

/// `links` lead to later stages, in the order of those. A chain must win by more than the share `uncertainty`.
inline std::vector<ChainCost> choose_chains(std::span<const StageCost> stages, std::span<const StageLink> links,
                                            double uncertainty) {
  std::vector<double> links_out(stages.size()), worth;
  for (const StageLink& link : links) ++links_out[link.from];
  for (std::size_t i = 0; i < stages.size(); ++i) {
    worth.push_back(stages[i].before / (1 + uncertainty) - stages[i].after +
                    (links_out[i] == 0 ? stages[i].unbinding : 0));
  }
  const auto gain = [&](const StageLink& link) {
    return link.saving + stages[link.from].unbinding / links_out[link.from];
  };
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    worth[link->from] += std::max(worth[link->to] + gain(*link), 0.0) - std::max(worth[link->to], 0.0);
  }
  for (const StageLink& link : links) worth[link.to] += worth[link.from] > 0 ? gain(link) : 0;

  std::vector<bool> chosen(stages.size());
  for (std::size_t i = 0; i < stages.size(); ++i) chosen[i] = worth[i] > 0;
  const std::vector<ChainCost> totals = add_up_chains(stages, links, chosen);
  for (std::size_t i = 0; i < stages.size(); ++i)
    chosen[i] = chosen[i] && totals[i].after * (1 + uncertainty) < totals[i].before;
  return add_up_chains(stages, links, chosen);
}

}  // namespace weft::inline v1::detail
