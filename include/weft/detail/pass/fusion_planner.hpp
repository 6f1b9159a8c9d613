// Decides the groups of several fusion passes together.
//
// Fusions compete for nodes. For example, a linear can be grouped with the linears that read the same input, with the
// linears of the same shape, or with any linears at all. So the planner works out several alternatives, in each of
// which a different competing fusion is preferred and takes its nodes first. Where stacks would leave the cache,
// two further alternatives cut the groups into parts. `RegionSearch` finds the regions that pay in each alternative.
// Where regions overlap, the alternative that gains the most on those nodes wins. The graph is left as it was.
#pragma once

#include "weft/detail/pass/regions.hpp"
#include "weft/detail/rewrite/groups/fuse_groups.hpp"

namespace weft::inline v1::detail {

/// What the cost model has decided for the fusions of one sweep.
struct FusionPlan {
  /// The groups to fuse, each with its members in the order in which they are to be stacked.
  std::vector<RequestedGroup> groups{};
  /// The groups of which no member is fused.
  std::vector<DeclinedGroup> declined{};
};

class FusionPlanner {
 public:
  /// `requests` has one entry for each fusion pass, in pipeline order. `cancel_join` may be null. `room` is the number
  /// of bytes by which the weights may grow.
  FusionPlanner(Rewriter& rewriter, const Pricer& pricer, std::vector<FusionRequest> requests,
                std::function<void(Node, Rewrite&)> cancel_join, double room)
      : rewriter_(rewriter),
        pricer_(pricer),
        requests_(std::move(requests)),
        cancel_join_(std::move(cancel_join)),
        room_(room),
        search_(rewriter) {}

  GroupSearch& search() { return search_; }

  /// Stages the fusion of a `RequestedGroup`.
  void fuse(std::size_t request, std::span<const Node> members, Rewrite& rw) const {
    request < requests_.size() ? requests_[request].fusion.fuse(members, rw) : cancel_join_(members[0], rw);
  }

  Result<FusionPlan> plan() {
    for (const FusionRequest& request : requests_) claims_.push_back(search_.keyed_vertices(request.fusion));
    const std::vector<std::size_t> competitors = competing_requests();
    if (competitors.empty()) return FusionPlan();
    search_.dag();  // Building the dependencies takes temporary memory, which the planner's tables can then reuse.
    const auto stage = [&](std::size_t request, std::span<const Node> members, Rewrite& rw) {
      fuse(request, members, rw);
    };
    RegionSearch regions(rewriter_, pricer_, search_.nodes(), stage,
                         cancel_join_ ? std::optional(requests_.size()) : std::nullopt, room_);
    std::vector<std::vector<PayingRegion>> alternatives;
    std::vector<DeclinedGroup> declined, declined_parts;
    for (const std::size_t preferred : competitors) {
      WEFT_ASSIGN(const std::vector<RequestedGroup> groups, groups_preferring(preferred, declined));
      if (groups.empty()) continue;
      alternatives.push_back(regions.find(groups, order_of(groups), declined));
      const std::vector<RequestedGroup> parts = parts_within_cache(groups, regions.first_regions());
      if (parts.empty()) continue;
      alternatives.push_back(regions.find(parts, order_of(parts), declined_parts));
      const std::vector<RequestedGroup> strands = parts_by_readers(groups);
      if (strands.size() != groups.size())
        alternatives.push_back(regions.find(strands, order_of(strands), declined_parts));
    }
    FusionPlan plan{best_groups(alternatives)};
    std::vector<bool> is_settled(search_.nodes().size());
    for (const RequestedGroup& group : plan.groups) {
      for (const std::uint32_t member : group.members) is_settled[member] = true;
    }
    for (DeclinedGroup& each : declined) {
      if (std::ranges::none_of(each.group.members, [&](std::uint32_t member) { return is_settled[member]; }))
        plan.declined.push_back(std::move(each));
    }
    return plan;
  }

  /// Returns a topological order in which the members of each group are adjacent. The order lacks some vertices if the
  /// groups form a cycle.
  std::vector<std::uint32_t> order_of(const std::vector<RequestedGroup>& groups) {
    std::vector<Group> members;
    members.reserve(groups.size());
    for (const RequestedGroup& group : groups) members.push_back(group.members);
    return order_for_groups(search_.dag(), members);
  }

 private:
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

  /// Returns the groups of the alternative that prefers one request, and appends to `declined` those that cannot be
  /// fused whatever they cost.
  Result<std::vector<RequestedGroup>> groups_preferring(std::size_t preferred, std::vector<DeclinedGroup>& declined) {
    std::vector<std::uint32_t> owners(search_.nodes().size());
    const auto request_of = [&](std::uint32_t vertex) -> const FusionRequest& { return requests_[owners[vertex]]; };
    WEFT_ASSIGN(std::vector<Group> groups, search_.find_groups(assign(preferred, owners), request_of));
    search_.line_up(groups);
    // Commit declines a fusion only for the sake of writes, barriers or gradients. Without those, no preview is needed.
    const bool may_be_declined =
        !groups.empty() && (rewriter_.contract().mode == Mode::training || rewriter_.storage().has_writers() ||
                            rewriter_.storage().first_barrier(rewriter_.graph().first_node()));
    if (may_be_declined) rewriter_.reorder(search_.nodes(order_for_groups(search_.dag(), groups)));
    std::vector<RequestedGroup> legal;
    for (Group& members : groups) {
      const FusionRequest& request = request_of(members[0]);
      const auto stage = [&](Rewrite& rw) { request.fusion.fuse(search_.nodes(members), rw); };
      const Status status = members.size() < request.limits.min_size
                                ? unsupported("{}", too_few_members(request.limits))
                            : may_be_declined ? rewriter_.preview(
                                                    stage, [](const Edit&, Rewrite&) {})
                                              : Status();
      RequestedGroup group{owners[members[0]], std::move(members)};
      status ? legal.push_back(std::move(group)) : declined.push_back({std::move(group), status.error().message});
    }
    if (may_be_declined) rewriter_.reorder(search_.nodes());
    return legal;
  }

  /// Returns `groups` with some of them cut into parts whose stacks stay in the cache, or no groups if that would
  /// change nothing. All groups of a region are cut alike, so that each part goes through the region by itself.
  std::vector<RequestedGroup> parts_within_cache(const std::vector<RequestedGroup>& groups,
                                                 const std::vector<std::vector<Group>>& regions) const {
    std::unordered_map<std::uint32_t, std::size_t> most_members;
    for (const std::vector<Group>& region : regions) {
      // Parts of only a few members gain too little. Where no more fit in the cache, the next level of cache decides.
      constexpr double outer_cache = 16;
      const auto fitting = [&](double bytes) {
        double most = std::numeric_limits<double>::infinity();
        for (const Group& group : region) {
          for (const SymbolValues& sizes : pricer_.sizes()) {
            const double own = bytes / std::max(estimated_bytes(search_.nodes()[group[0]].result(), sizes), 1.0);
            if (own < static_cast<double>(group.size())) most = std::min(most, std::floor(own));
          }
        }
        return most;
      };
      const double cache = pricer_.target().cache_bytes();
      const double most = fitting(cache) >= 4 ? fitting(cache) : fitting(outer_cache * cache);
      for (const Group& group : region) {
        if (most >= 2 && most < static_cast<double>(group.size()))
          most_members[group[0]] = static_cast<std::size_t>(most);
      }
    }
    std::vector<RequestedGroup> all;
    const std::vector<Candidate> weightless(most_members.empty() ? 0 : search_.nodes().size());
    for (const auto& [request, members] : most_members.empty() ? std::vector<RequestedGroup>() : groups) {
      const auto found = most_members.find(members[0]);
      std::vector<Group> parts;
      cut_group(members, weightless,
                {requests_[request].limits.min_size, found == most_members.end() ? members.size() : found->second},
                parts);
      for (Group& part : parts) all.push_back({request, std::move(part)});
    }
    return all;
  }

  /// Returns `groups`, which must be in topological order, with each group cut as the groups that read it are. A wide
  /// stage between narrower ones is then no wider than they are, and each strand runs by itself without a copy.
  std::vector<RequestedGroup> parts_by_readers(const std::vector<RequestedGroup>& groups) {
    std::vector<Id<Group>> part_of(search_.nodes().size());
    std::vector<RequestedGroup> all;
    for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
      std::map<Id<Group>, Group> parts;
      for (const std::uint32_t member : group->members) {
        std::span<const std::uint32_t> next = search_.dag().successors(member);
        for (std::size_t i = 0; i < max_view_steps && !next.empty() && is_view_or_clone(search_.nodes()[next[0]]); ++i)
          next = search_.dag().successors(next[0]);
        parts[next.empty() ? Id<Group>() : part_of[next[0]]].push_back(member);
      }
      for (auto& [reader, members] : parts) {
        if (members.size() < requests_[group->request].limits.min_size) continue;
        for (const std::uint32_t member : members) part_of[member] = Id<Group>(all.size());
        all.push_back({group->request, std::move(members)});
      }
    }
    return all;
  }

  /// Returns, for each set of overlapping regions, the groups of the alternative and the round that gain the most
  /// there. The earliest wins a tie.
  std::vector<RequestedGroup> best_groups(std::vector<std::vector<PayingRegion>>& alternatives) const {
    DisjointSets overlaps(search_.nodes().size());
    for (const std::vector<PayingRegion>& regions : alternatives) {
      for (const PayingRegion& region : regions) {
        for (const RequestedGroup& group : region.groups) {
          for (const std::uint32_t member : group.members) overlaps.join(region.groups[0].members[0], member);
        }
      }
    }
    const auto set_of = [&](const PayingRegion& region) { return overlaps.find(region.groups[0].members[0]); };
    std::unordered_map<std::uint32_t, std::vector<double>> gains;
    for (std::size_t a = 0; a < alternatives.size(); ++a) {
      for (const PayingRegion& region : alternatives[a]) {
        std::vector<double>& own =
            gains.try_emplace(set_of(region), alternatives.size() * RegionSearch::max_rounds).first->second;
        for (std::size_t round = region.first_round; round <= region.last_round; ++round)
          own[a * RegionSearch::max_rounds + round] += region.gain;
      }
    }
    std::vector<RequestedGroup> best;
    for (std::size_t a = 0; a < alternatives.size(); ++a) {
      for (PayingRegion& region : alternatives[a]) {
        const std::vector<double>& own = gains.at(set_of(region));
        const auto winner = static_cast<std::size_t>(std::ranges::max_element(own) - own.begin());
        const std::size_t round = winner % RegionSearch::max_rounds;
        if (winner / RegionSearch::max_rounds == a && round >= region.first_round && round <= region.last_round)
          std::ranges::move(region.groups, std::back_inserter(best));
      }
    }
    return best;
  }

  Rewriter& rewriter_;
  const Pricer& pricer_;
  std::vector<FusionRequest> requests_;
  std::function<void(Node, Rewrite&)> cancel_join_;
  double room_;
  GroupSearch search_;
  std::vector<std::vector<KeyedVertex>> claims_;
};

/// Commits the groups of `plan` in topological order, so that each finds the bundles of the earlier ones. `select` is
/// called with the request of each group before the group is tried.
inline Status carry_out(FusionPlan plan, FusionPlanner& planner, Rewriter& rewriter,
                        FunctionRef<void(std::size_t)> select) {
  if (plan.groups.empty()) return {};
  GroupSearch& search = planner.search();
  std::vector<std::uint32_t> order = planner.order_of(plan.groups);
  std::vector<Candidate> candidates(search.nodes().size());
  const auto number_groups = [&] {
    candidates.assign(candidates.size(), {});
    for (std::uint32_t g = 0; g < plan.groups.size(); ++g) {
      for (const std::uint32_t member : plan.groups[g].members) candidates[member].key = g;
    }
  };
  number_groups();
  if (order.size() < candidates.size()) {
    // Groups of different alternatives may form a cycle, which the sweep breaks by splitting some of them.
    WEFT_ASSIGN(std::vector<Group> parts, plan_groups(search.dag(), candidates));
    search.line_up(parts);
    std::vector<RequestedGroup> split;
    split.reserve(parts.size());
    for (Group& part : parts) split.push_back({plan.groups[candidates[part[0]].key].request, std::move(part)});
    plan.groups = std::move(split);
    order = planner.order_of(plan.groups);
    number_groups();
  }
  rewriter.reorder(search.nodes(order));
  std::vector<Group> groups;
  std::vector<std::size_t> requests;
  for (const std::uint32_t vertex : order) {
    if (candidates[vertex].key == Candidate::no_key) continue;
    RequestedGroup& group = plan.groups[candidates[vertex].key];
    if (group.members.empty()) continue;
    requests.push_back(group.request);
    groups.push_back(std::exchange(group.members, {}));
  }
  commit_groups(rewriter, search, groups, [&](std::size_t g, std::span<const Node> members) {
    select(requests[g]);
    return rewriter.attempt(members, [&](Rewrite& rw) { planner.fuse(requests[g], members, rw); });
  });
  return {};
}

}  // namespace weft::inline v1::detail
