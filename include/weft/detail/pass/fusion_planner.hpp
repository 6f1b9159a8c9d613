// Decides the groups of several fusion passes together, before the first of them runs.
//
// Fusions compete for nodes: a linear can join those of its input, those of its shape, or any at all. So there is one
// plan for each rival that is given first pick. Each plan's stages are priced and chained, and each region of the
// graph, as the stages tie it together, goes to the plan that gains the most there. The graph is left as it was.
#pragma once

#include "weft/detail/pass/fusion_costs.hpp"
#include "weft/detail/pass/fusion_plan.hpp"
#include "weft/detail/rewrite/groups/fuse_groups.hpp"

namespace weft::inline v1::detail {

class FusionPlanner {
 public:
  FusionPlanner(Rewriter& rewriter, const Target& target, std::vector<FusionRequest> requests, bool joins_cancel)
      : rewriter_(rewriter),
        target_(target),
        requests_(std::move(requests)),
        joins_cancel_(joins_cancel),
        search_(rewriter) {}

  /// For each request.
  Result<std::vector<FusionPlan>> advise() {
    for (const FusionRequest& request : requests_) claims_.push_back(search_.claims(request.fusion));
    std::vector<std::vector<PlannedStage>> plans;
    DisjointSets regions(rewriter_.graph().checkpoint().nodes);
    for (const std::size_t favourite : rivals()) {
      WEFT_ASSIGN(plans.emplace_back(), plan(favourite, regions));
    }
    rewriter_.reorder(search_.nodes());

    std::vector<FusionPlan> advice(requests_.size());
    SideTable<NodeId, bool> is_fused;
    for (const PlannedStage* stage : winners(plans, regions)) {
      advice[stage->request].groups.push_back(stage->members);
      for (const NodeId member : stage->members) is_fused[member] = true;
    }
    for (std::vector<PlannedStage>& stages : plans) {
      for (PlannedStage& stage : stages) {
        if (stage.objection.empty() || std::ranges::any_of(stage.members, [&](NodeId id) { return is_fused.get(id); }))
          continue;
        advice[stage.request].declined.emplace_back(std::move(stage.members), std::move(stage.objection));
      }
    }
    return advice;
  }

 private:
  struct PlannedStage {
    std::size_t request;
    std::vector<NodeId> members;
    /// Its share of what its chain gains, if it is chosen; else there is an objection.
    double gain = 0;
    std::string objection{};
  };

  /// The first request with a claim, and each later one that claims what an earlier one does.
  std::vector<std::size_t> rivals() const {
    std::vector<std::size_t> found;
    std::vector<bool> is_claimed(search_.nodes().size());
    for (std::size_t r = 0; r < claims_.size(); ++r) {
      const bool competes = std::ranges::any_of(claims_[r], [&](Claim claim) { return is_claimed[claim.vertex]; });
      if (competes || (found.empty() && !claims_[r].empty())) found.push_back(r);
      for (const Claim claim : claims_[r]) is_claimed[claim.vertex] = true;
    }
    return found;
  }

  /// Gives each vertex to the favourite, or else to the first request that claims it.
  std::vector<Candidate> assign(std::size_t favourite, std::vector<std::uint32_t>& owners) const {
    std::vector<Candidate> candidates(search_.nodes().size());
    std::vector<std::uint32_t> numbers;  // Of each key, in this plan: the first vertex that it gets.
    const auto take = [&](std::size_t request) {
      numbers.assign(claims_[request].empty() ? 0 : candidates.size(), Candidate::no_key);
      for (const auto [vertex, key] : claims_[request]) {
        if (candidates[vertex].key != Candidate::no_key) continue;
        numbers[key] = std::min(numbers[key], vertex);
        candidates[vertex] = search_.candidate(vertex, numbers[key]);
        owners[vertex] = static_cast<std::uint32_t>(request);
      }
    };
    take(favourite);
    for (std::size_t request = 0; request < requests_.size(); ++request) take(request);
    return candidates;
  }

  Result<std::vector<Group>> find_groups(std::size_t favourite, std::vector<std::uint32_t>& owners) {
    const std::vector<Candidate> candidates = assign(favourite, owners);
    WEFT_ASSIGN(const std::vector<Group> planned, plan_groups(search_.dag(), candidates));
    std::vector<Group> groups;
    for (const Group& whole : planned)
      std::ranges::move(search_.cut(whole, candidates, requests_[owners[whole[0]]]), std::back_inserter(groups));
    return groups;
  }

  Result<std::vector<PlannedStage>> plan(std::size_t favourite, DisjointSets& regions) {
    std::vector<std::uint32_t> owners(search_.nodes().size());
    WEFT_ASSIGN(std::vector<Group> groups, find_groups(favourite, owners));
    if (groups.empty()) return std::vector<PlannedStage>();
    search_.arrange(groups);

    FusionCosts prices(rewriter_, target_, joins_cancel_);
    std::vector<PlannedStage> stages, refused;
    std::vector<std::vector<NodeId>> replaced;
    for (const Group& group : groups) {
      std::vector<Node> members = search_.nodes(group);
      std::erase_if(members, [&](Node member) { return prices.is_absorbed(member); });
      if (members.size() < 2) continue;
      PlannedStage stage{owners[group[0]], {members.begin(), members.end()}};
      const FusionRequest& request = requests_[stage.request];
      const Result<std::vector<Node>> priced = members.size() < request.limits.min_size
                                                   ? unsupported("{}", too_few_members(request.limits))
                                                   : prices.add(request.fusion, members);
      if (!priced) {
        stage.objection = priced.error().message;
        refused.push_back(std::move(stage));
      } else if (!priced->empty()) {
        stages.push_back(std::move(stage));
        replaced.emplace_back(priced->begin(), priced->end());
      }
    }

    const std::vector<ChainCost> chains = prices.choose();
    for (std::size_t i = 0; i < stages.size(); ++i) {
      if (!chains[i].chosen) {
        stages[i].objection = objection_to(chains[i]);
        continue;
      }
      stages[i].gain = (chains[i].before - chains[i].after) / static_cast<double>(chains[i].stages);
      for (const NodeId node : replaced[i]) regions.join(stages[i].members[0].index, node.index);
    }
    for (const auto& [from, to, saving] : prices.links()) {
      if (chains[from].chosen && chains[to].chosen)
        regions.join(stages[from].members[0].index, stages[to].members[0].index);
    }
    std::ranges::move(refused, std::back_inserter(stages));
    return stages;
  }

  static std::string objection_to(const ChainCost& chain) {
    std::string text = both_estimates(chain.after, chain.before);
    if (chain.stages > 1) text += fmt::format(", as one of a chain of {} groups", chain.stages);
    return chain.after < chain.before ? text + ", which is too close to call" : text;
  }

  /// Of plans that gain the same in a region, the first wins.
  static std::vector<const PlannedStage*> winners(const std::vector<std::vector<PlannedStage>>& plans,
                                                  DisjointSets& regions) {
    const auto region_of = [&](const PlannedStage& stage) { return NodeId(regions.find(stage.members[0].index)); };
    SideTable<NodeId, std::pair<double, std::size_t>> best;
    for (std::size_t p = 0; p < plans.size(); ++p) {
      SideTable<NodeId, double> gains;
      for (const PlannedStage& stage : plans[p]) gains[region_of(stage)] += stage.gain;
      for (const PlannedStage& stage : plans[p]) {
        const NodeId region = region_of(stage);
        if (gains.get(region) > best.get(region).first) best[region] = {gains.get(region), p};
      }
    }
    std::vector<const PlannedStage*> found;
    for (std::size_t p = 0; p < plans.size(); ++p) {
      for (const PlannedStage& stage : plans[p]) {
        if (stage.objection.empty() && best.get(region_of(stage)).second == p) found.push_back(&stage);
      }
    }
    return found;
  }

  Rewriter& rewriter_;
  const Target& target_;
  std::vector<FusionRequest> requests_;
  bool joins_cancel_;
  GroupSearch search_;
  std::vector<std::vector<Claim>> claims_;
};

}  // namespace weft::inline v1::detail
