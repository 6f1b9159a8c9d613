// Finds the regions that pay among a set of groups. A region is a set of groups whose prices depend on each other,
// since they hand bundles on. It is priced as a whole, with the stacks where it starts and the unbinds where it ends.
//
// A dry run gives the exact price of a region, but not of its parts. `choose_chains` proposes a better part from
// estimates, and the next dry run prices that part exactly. Only a region that a dry run has priced is ever fused.
#pragma once

#include "weft/detail/pass/chains.hpp"
#include "weft/detail/pass/dry_run.hpp"

namespace weft::inline v1::detail {

/// A group, and the index of the request whose fusion replaces it. The index `requests.size()` means the rule that
/// cancels a join, and the group is then that join alone.
struct RequestedGroup {
  std::size_t request = 0;
  Group members{};
};

/// A region that pays.
struct PayingRegion {
  std::vector<RequestedGroup> groups{};
  double gain = 0;
  /// The planner chooses all regions of one round, which do not overlap. A region that no later round changes therefore
  /// belongs to all rounds from its own to the last.
  std::size_t first_round = 0, last_round = 0;
};

/// A group that is not fused, and the reason.
struct DeclinedGroup {
  RequestedGroup group;
  std::string reason;
};

class RegionSearch {
 public:
  /// The most dry runs for one set of groups, which keeps the time linear.
  static constexpr std::size_t max_rounds = 4;
  using Fuse = FunctionRef<void(std::size_t, std::span<const Node>, Rewrite&)>;

  /// `fuse` stages the fusion of a request. `join_request` is the index that stands for cancelling a join, if a later
  /// pass can do that. `room` is the number of bytes by which the weights may grow.
  RegionSearch(Rewriter& rewriter, const Pricer& pricer, const std::vector<Node>& nodes, Fuse fuse,
               std::optional<std::size_t> join_request, double room)
      : rewriter_(rewriter), pricer_(pricer), nodes_(nodes), fuse_(fuse), join_request_(join_request), room_(room) {
    weights_.ns[0] = 1;
    if (pricer.sizes().size() == 1) return;
    // Each size counts in proportion to the whole graph's time at that size, as in a geometric mean of speed-ups.
    whole_ = pricer.of(nodes);
    for (std::size_t s = 0; s < pricer.sizes().size(); ++s)
      weights_.ns[s] = whole_.ns[0] / std::max(whole_.ns[s], 1.0) / static_cast<double>(pricer.sizes().size());
  }

  /// Returns the regions that pay among `groups`. In `order`, which is a topological order of all vertices, the members
  /// of each group must be adjacent. The groups that are left out are appended to `declined`.
  std::vector<PayingRegion> find(std::vector<RequestedGroup> groups, std::span<const std::uint32_t> order,
                                 std::vector<DeclinedGroup>& declined) {
    std::vector<PayingRegion> found;
    stays_.assign(nodes_.size(), false);
    first_regions_.clear();
    for (std::size_t round = 0; round < max_rounds && !groups.empty(); ++round)
      groups = judge(dry_run(std::move(groups), order, declined), round, found, declined);
    return found;
  }

  /// The groups of each region of the last search's first round, whether or not that region pays.
  const std::vector<std::vector<Group>>& first_regions() const { return first_regions_; }

 private:
  struct Priced {
    /// One group for each step.
    std::vector<RequestedGroup> groups{};
    /// The groups whose members an earlier step already replaces, as a grouped product does with its activations. Each
    /// comes with that step.
    std::vector<std::pair<std::uint32_t, RequestedGroup>> absorbed{};
    std::vector<DryRun::Step> steps{};
    std::vector<DryRun::Link> links{};
    DisjointSets regions{0};
  };

  Priced dry_run(std::vector<RequestedGroup> groups, std::span<const std::uint32_t> order,
                 std::vector<DeclinedGroup>& declined) {
    std::vector<Id<Group>> group_of(nodes_.size());
    for (std::size_t g = 0; g < groups.size(); ++g) {
      for (const std::uint32_t member : groups[g].members) group_of[member] = Id<Group>(g);
    }
    Priced priced;
    DryRun run(rewriter_, pricer_, room_);
    // Whether a node is a view of a step's result, so that a join of it may cancel.
    SideTable<NodeId, bool> views_a_step;
    const auto comes_from_step = [&](Value value) {
      return run.step_replacing(value) || views_a_step.get(value.producer());
    };
    for (const std::uint32_t vertex : order) {
      const Node node = nodes_[vertex];
      if (group_of[vertex]) {
        RequestedGroup& group = groups[group_of[vertex].index];
        if (!group.members.empty()) stage(run, std::exchange(group, {}), priced, declined);
      } else if (is_view_or_clone(node) && node.operand_count() > 0) {
        views_a_step[node] = comes_from_step(node.operand(0));
      } else if (join_request_ && is_join(node) && !stays_[vertex] &&
                 std::ranges::any_of(node.operands(), comes_from_step)) {
        stage(run, {*join_request_, {vertex}}, priced, declined);
      }
    }
    priced.regions = DisjointSets(priced.groups.size());
    run.finish(priced.regions);
    priced.steps = run.take_steps();
    priced.links = run.links();
    return priced;
  }

  void stage(DryRun& run, RequestedGroup group, Priced& priced, std::vector<DeclinedGroup>& declined) {
    std::vector<Node> members;
    Id<DryRun::Step> absorber;
    for (const std::uint32_t member : group.members) {
      const Id<DryRun::Step> step = run.step_replacing(nodes_[member].result());
      step ? static_cast<void>(absorber = step) : members.push_back(nodes_[member]);
    }
    if (absorber && members.size() < 2)
      return static_cast<void>(priced.absorbed.emplace_back(absorber.index, std::move(group)));
    const Result<bool> staged = run.stage(members, [&](Rewrite& rw) { fuse_(group.request, members, rw); });
    if (!staged && group.request != join_request_)
      return declined.push_back({std::move(group), staged.error().message});
    if (!staged || !*staged) return;
    for (const Node join :
         join_request_&& group.request != join_request_ ? run.joins_of_last_step() : std::vector<Node>())
      run.cancel_in_last_step(join, [&](Rewrite& rw) { fuse_(join_request_.value_or(0), {&join, 1}, rw); });
    priced.groups.push_back(std::move(group));
  }

  /// Returns how much slower nodes of the price `before` may get at one size, if they gain at others. All regions
  /// together may seem to lose as much as the target's uncertainty, as a fraction of the graph's time. A region that
  /// takes a tenth of that time gets a tenth of the allowance.
  double tolerance(const Price& before, std::size_t size) const {
    return pricer_.target().uncertainty() * whole_.ns[size] * before.weighted(weights_) / std::max(whole_.ns[0], 1.0);
  }

  /// Proposes the steps to keep, judged at one size, or else at all sizes together.
  std::vector<ChainCost> propose(const Priced& priced, std::optional<std::size_t> size) const {
    const auto time = [&](const Price& price) { return size ? price.ns[*size] : price.weighted(weights_); };
    std::vector<GroupCost> costs;
    costs.reserve(priced.steps.size());
    for (const DryRun::Step& step : priced.steps) {
      costs.push_back({time(step.before) + (size ? tolerance(step.before, *size) / 2 : 0),
                       time(step.after + step.unbinding), time(step.unbinding)});
    }
    std::vector<GroupLink> links;
    for (const auto& [from, to] : priced.links) {
      // Without the link, the later step would have to stack what the earlier step hands it.
      const std::size_t handed = priced.groups[to].request == join_request_
                                     ? nodes_[priced.groups[to].members[0]].operand_count()
                                     : priced.steps[to].members;
      const double saving = time(priced.steps[from].restacking) *
                            static_cast<double>(std::min<std::size_t>(handed, priced.steps[from].members));
      costs[to].after += saving;
      links.push_back({from, to, saving});
    }
    return choose_chains(costs, links, size ? 0 : pricer_.target().uncertainty());
  }

  std::string reason_to_decline(const ChainCost& chain, std::size_t size) const {
    std::string text = pricer_.describe(chain.after, chain.before, size);
    if (chain.groups > 1) text += fmt::format(", as one of a chain of {} groups", chain.groups);
    return chain.after < chain.before ? text + ", and that gain is too small to rely on" : text;
  }

  /// The totals of one region.
  struct Totals {
    Price before{}, after{};
    /// The size at which the region most exceeds its tolerance, if there is such a size.
    std::optional<std::size_t> losing_size{};
    /// The number of steps that are groups, and not joins.
    std::size_t groups = 0;
  };

  Totals add_up(const Priced& priced, std::span<const std::uint32_t> steps) const {
    Totals totals;
    for (const std::uint32_t s : steps) {
      totals.before += priced.steps[s].before;
      totals.after += priced.steps[s].after;
      totals.groups += priced.groups[s].request != join_request_ ? 1 : 0;
    }
    // A region gets only as much of its tolerance as it gains at the typical size, so that a small gain risks little.
    const double share = std::max(1 - totals.after.ns[0] / std::max(totals.before.ns[0], 1.0), 0.0);
    double worst = 0;
    for (std::size_t s = 0; pricer_.sizes().size() > 1 && s < pricer_.sizes().size(); ++s) {
      const double loss =
          (totals.after.ns[s] - totals.before.ns[s] - share * tolerance(totals.before, s)) * weights_.ns[s];
      if (loss > worst) totals.losing_size = s;
      worst = std::max(worst, loss);
    }
    return totals;
  }

  /// Appends the regions that pay to `found`, and returns the groups for the next round. Those are the groups that
  /// `propose` keeps, in each region where it keeps some but not all.
  std::vector<RequestedGroup> judge(Priced priced, std::size_t round, std::vector<PayingRegion>& found,
                                    std::vector<DeclinedGroup>& declined) {
    std::map<std::uint32_t, std::vector<std::uint32_t>> regions;
    for (std::uint32_t s = 0; s < priced.steps.size(); ++s) regions[priced.regions.find(s)].push_back(s);
    const std::vector<ChainCost> overall = propose(priced, std::nullopt);
    std::array<std::vector<ChainCost>, 4> at_size;
    std::vector<RequestedGroup> again;
    std::vector<bool> is_settled(priced.steps.size());
    for (const auto& [root, steps] : regions) {
      const Totals totals = add_up(priced, steps);
      const bool loses = totals.losing_size.has_value();
      const std::size_t size = totals.losing_size.value_or(0);
      if (loses && at_size[size].empty()) at_size[size] = propose(priced, size);
      const auto is_kept = [&](std::uint32_t s) { return overall[s].chosen && (!loses || at_size[size][s].chosen); };
      const bool is_final =
          round + 1 == max_rounds || std::ranges::all_of(steps, is_kept) || std::ranges::none_of(steps, is_kept);
      const double before = loses ? totals.before.ns[size] : totals.before.weighted(weights_);
      const double after = loses ? totals.after.ns[size] : totals.after.weighted(weights_);
      const bool pays = !loses && after * (1 + pricer_.target().uncertainty()) < before;

      PayingRegion region{{}, before - after, round, is_final ? max_rounds - 1 : round};
      for (const std::uint32_t s : steps) region.groups.push_back(priced.groups[s]);
      if (round == 0) record_first_region(region);
      if (pays) found.push_back(std::move(region));
      is_settled[root] = is_final && pays;
      if (is_settled[root]) continue;

      for (const std::uint32_t s : steps) {
        RequestedGroup& group = priced.groups[s];
        if (group.request == join_request_) {
          stays_[group.members[0]] = is_final || !is_kept(s);
        } else if (is_final) {
          declined.push_back({std::move(group), reason_to_decline({false, totals.groups, before, after}, size)});
        } else if (is_kept(s)) {
          again.push_back(std::move(group));
        } else {
          declined.push_back({std::move(group), overall[s].chosen ? reason_to_decline(at_size[size][s], size)
                                                                  : reason_to_decline(overall[s], 0)});
        }
      }
    }
    // An absorbed group may be fused by itself if the step that absorbs it is dropped.
    for (auto& [step, group] : priced.absorbed) {
      if (!is_settled[priced.regions.find(step)]) again.push_back(std::move(group));
    }
    return again;
  }

  void record_first_region(const PayingRegion& region) {
    std::vector<Group>& groups = first_regions_.emplace_back();
    for (const RequestedGroup& group : region.groups) {
      if (group.request != join_request_) groups.push_back(group.members);
    }
  }

  Rewriter& rewriter_;
  const Pricer& pricer_;
  const std::vector<Node>& nodes_;
  Fuse fuse_;
  std::optional<std::size_t> join_request_;
  double room_;
  /// The price of the whole graph, which is needed only if there are several sizes, and the weight of each size.
  Price whole_, weights_;
  /// For each join, whether cancelling it has turned out not to pay.
  std::vector<bool> stays_;
  std::vector<std::vector<Group>> first_regions_;
};

}  // namespace weft::inline v1::detail
