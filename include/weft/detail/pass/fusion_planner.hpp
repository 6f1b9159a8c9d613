// Decides the groups of several fusion passes together, before the first of those passes runs.
//
// Fusions compete for nodes. For example, a linear can be grouped with the linears that read the same input, with the
// linears of the same shape, or with any linears at all. So the planner works out several alternatives, in each of
// which a different competing fusion is preferred and takes its nodes first. The groups of each alternative are priced
// as chains. A region is a set of nodes that the chosen groups of any alternative connect, and each region takes the
// groups of the alternative that gains the most there. The graph is left as it was.
#pragma once

#include "weft/detail/pass/fusion_costs.hpp"
#include "weft/detail/pass/fusion_plan.hpp"
#include "weft/detail/rewrite/groups/fuse_groups.hpp"

namespace weft::inline v1::detail {

class FusionPlanner {
 public:
  /// `requests` has one entry for each fusion pass, in pipeline order. `joins_cancel` says that a later pass will
  /// cancel stacks against unbinds, so that groups can be priced as chains.
  FusionPlanner(Rewriter& rewriter, const Target& target, std::vector<FusionRequest> requests, bool joins_cancel)
      : rewriter_(rewriter),
        target_(target),
        requests_(std::move(requests)),
        joins_cancel_(joins_cancel),
        search_(rewriter) {}

  /// Returns one plan for each request.
  Result<std::vector<FusionPlan>> plan() {
    for (const FusionRequest& request : requests_) claims_.push_back(search_.keyed_vertices(request.fusion));
    std::vector<std::vector<PlannedGroup>> alternatives;
    DisjointSets regions(rewriter_.graph().checkpoint().nodes);
    for (const std::size_t preferred : competing_requests()) {
      WEFT_ASSIGN(alternatives.emplace_back(), plan_alternative(preferred, regions));
    }
    rewriter_.reorder(search_.nodes());

    std::vector<FusionPlan> plans(requests_.size());
    SideTable<NodeId, bool> is_fused;
    for (const PlannedGroup* group : best_groups(alternatives, regions)) {
      plans[group->request].groups.push_back(group->members);
      for (const NodeId member : group->members) is_fused[member] = true;
    }
    for (std::vector<PlannedGroup>& planned : alternatives) {
      for (PlannedGroup& group : planned) {
        if (group.reason.empty() || std::ranges::any_of(group.members, [&](NodeId id) { return is_fused.get(id); }))
          continue;
        plans[group.request].declined.emplace_back(std::move(group.members), std::move(group.reason));
      }
    }
    return plans;
  }

 private:
  /// One group of one alternative.
  struct PlannedGroup {
    /// The index of the request whose fusion would replace the members.
    std::size_t request;
    std::vector<NodeId> members;
    /// The group's equal share of what its chain gains, or 0 if the group is declined.
    double gain = 0;
    /// Why the group is declined, or empty if the group is chosen.
    std::string reason{};
  };

  /// Returns the requests that each get an alternative: the first request that claims any vertex, and each later
  /// request that claims a vertex which an earlier request also claims.
  std::vector<std::size_t> competing_requests() const {
    std::vector<std::size_t> found;
    std::vector<bool> is_claimed(search_.nodes().size());
    for (std::size_t r = 0; r < claims_.size(); ++r) {
      const bool competes =
          std::ranges::any_of(claims_[r], [&](KeyedVertex claim) { return is_claimed[claim.vertex]; });
      if (competes || (found.empty() && !claims_[r].empty())) found.push_back(r);
      for (const KeyedVertex claim : claims_[r]) is_claimed[claim.vertex] = true;
    }
    return found;
  }

  /// Assigns each vertex to the preferred request if that request claims the vertex, and otherwise to the first request
  /// that does. Stores the index of each vertex's request in `owners`, and returns the candidates for `plan_groups`.
  std::vector<Candidate> assign(std::size_t preferred, std::vector<std::uint32_t>& owners) const {
    std::vector<Candidate> candidates(search_.nodes().size());
    // Each key of a request is renumbered as the first vertex assigned to it, so that no two requests share a number.
    std::vector<std::uint32_t> numbers;
    const auto take = [&](std::size_t request) {
      numbers.assign(claims_[request].empty() ? 0 : candidates.size(), Candidate::no_key);
      for (const auto [vertex, key] : claims_[request]) {
        if (candidates[vertex].key != Candidate::no_key) continue;
        numbers[key] = std::min(numbers[key], vertex);
        candidates[vertex] = search_.candidate(vertex, numbers[key]);
        owners[vertex] = static_cast<std::uint32_t>(request);
      }
    };
    take(preferred);
    for (std::size_t request = 0; request < requests_.size(); ++request) take(request);
    return candidates;
  }

  /// Finds, prices and decides the groups of the alternative that prefers one request. Merges into one region the
  /// nodes that a chosen group replaces, and the nodes of chosen groups that are linked.
  Result<std::vector<PlannedGroup>> plan_alternative(std::size_t preferred, DisjointSets& regions) {
    std::vector<std::uint32_t> owners(search_.nodes().size());
    const auto request_of = [&](std::uint32_t vertex) -> const FusionRequest& { return requests_[owners[vertex]]; };
    WEFT_ASSIGN(std::vector<Group> groups, search_.find_groups(assign(preferred, owners), request_of));
    if (groups.empty()) return std::vector<PlannedGroup>();
    search_.arrange(groups);

    FusionCosts costs(rewriter_, target_, joins_cancel_);
    std::vector<PlannedGroup> planned, declined;
    std::vector<std::vector<NodeId>> replaced;
    for (const Group& vertices : groups) {
      std::vector<Node> members = search_.nodes(vertices);
      std::erase_if(members, [&](Node member) { return costs.is_absorbed(member); });
      if (members.size() < 2) continue;
      PlannedGroup group{owners[vertices[0]], {members.begin(), members.end()}};
      const FusionRequest& request = requests_[group.request];
      const Result<std::vector<Node>> priced = members.size() < request.limits.min_size
                                                   ? unsupported("{}", too_few_members(request.limits))
                                                   : costs.add(request.fusion, members);
      if (!priced) {
        group.reason = priced.error().message;
        declined.push_back(std::move(group));
      } else if (!priced->empty()) {
        planned.push_back(std::move(group));
        replaced.emplace_back(priced->begin(), priced->end());
      }
    }

    const std::vector<ChainCost> chains = costs.choose();
    for (std::size_t i = 0; i < planned.size(); ++i) {
      if (!chains[i].chosen) {
        planned[i].reason = reason_to_decline(chains[i]);
        continue;
      }
      planned[i].gain = (chains[i].before - chains[i].after) / static_cast<double>(chains[i].groups);
      for (const NodeId node : replaced[i]) regions.join(planned[i].members[0].index, node.index);
    }
    for (const auto& [from, to, saving] : costs.links()) {
      if (chains[from].chosen && chains[to].chosen)
        regions.join(planned[from].members[0].index, planned[to].members[0].index);
    }
    std::ranges::move(declined, std::back_inserter(planned));
    return planned;
  }

  static std::string reason_to_decline(const ChainCost& chain) {
    std::string text = describe_estimates(chain.after, chain.before);
    if (chain.groups > 1) text += fmt::format(", as one of a chain of {} groups", chain.groups);
    return chain.after < chain.before ? text + ", and that gain is too small to rely on" : text;
  }

  /// Returns, for each region, the chosen groups of the alternative that gains the most there. The earliest alternative
  /// wins a tie.
  static std::vector<const PlannedGroup*> best_groups(const std::vector<std::vector<PlannedGroup>>& alternatives,
                                                      DisjointSets& regions) {
    const auto region_of = [&](const PlannedGroup& group) { return NodeId(regions.find(group.members[0].index)); };
    SideTable<NodeId, std::pair<double, std::size_t>> best;
    for (std::size_t a = 0; a < alternatives.size(); ++a) {
      SideTable<NodeId, double> gains;
      for (const PlannedGroup& group : alternatives[a]) gains[region_of(group)] += group.gain;
      for (const PlannedGroup& group : alternatives[a]) {
        const NodeId region = region_of(group);
        if (gains.get(region) > best.get(region).first) best[region] = {gains.get(region), a};
      }
    }
    std::vector<const PlannedGroup*> found;
    for (std::size_t a = 0; a < alternatives.size(); ++a) {
      for (const PlannedGroup& group : alternatives[a]) {
        if (group.reason.empty() && best.get(region_of(group)).second == a) found.push_back(&group);
      }
    }
    return found;
  }

  Rewriter& rewriter_;
  const Target& target_;
  std::vector<FusionRequest> requests_;
  bool joins_cancel_;
  GroupSearch search_;
  std::vector<std::vector<KeyedVertex>> claims_;
};

}  // namespace weft::inline v1::detail
