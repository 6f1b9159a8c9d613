// Finds the parallel work that a sweep leaves apart, for `Report::left_apart`.
#pragma once

#include "weft/detail/pass/fusion_planner.hpp"
#include "weft/ops/batch_rule.hpp"

namespace weft::inline v1::detail {

/// Independent calls of one op that stay apart.
struct ParallelWork {
  std::vector<Node> members;
  std::string reason;
  double ns = 0;
};

/// Returns why no fusion took `members`, which are independent calls of one op.
inline std::string reason_to_stay_apart(std::span<const Node> members) {
  const Node first = members[0];
  const BatchRule* rule = batch_rule(first.op());
  if (!rule) return "the op has no batch rule";
  if (rule->accepts && !std::ranges::all_of(members, rule->accepts)) return "the batch rule does not cover these calls";
  for (const Node member : members) {
    if (member.operand_count() != first.operand_count()) return "the numbers of operands differ";
    for (std::size_t i = 0; i < first.operand_count(); ++i) {
      const Sizes &a = first.operand(i).sizes(), &b = member.operand(i).sizes();
      const bool is_table = i == 0 && !rule->ragged.empty() && !a.empty() && !b.empty();
      if (!std::equal(a.begin() + (is_table ? 1 : 0), a.end(), b.begin() + (is_table ? 1 : 0), b.end()))
        return fmt::format("the shapes differ, as {} and {} do", to_string(a), to_string(b));
    }
  }
  return "the calls differ in their other arguments, their dtypes or their need for gradients, or no pass selects them";
}

/// Returns the groups that `plan` declines, and the groups of other independent calls of one op, the most costly first.
inline Result<std::vector<ParallelWork>> parallel_work(const FusionPlan& plan, GroupSearch& search,
                                                       const Pricer& pricer) {
  const std::vector<Node>& nodes = search.nodes();
  std::vector<ParallelWork> work;
  std::vector<bool> is_listed(nodes.size());
  const auto take = [&](const Group& members) {
    const bool is_new = std::ranges::none_of(members, [&](std::uint32_t member) { return is_listed[member]; });
    for (const std::uint32_t member : is_new ? members : Group()) is_listed[member] = true;
    return is_new;
  };
  for (const RequestedGroup& group : plan.groups) take(group.members);
  for (const auto& [group, reason] : plan.declined) {
    if (take(group.members)) work.push_back({search.nodes(group.members), reason});
  }
  std::map<std::string_view, std::uint32_t> keys;
  std::vector<Candidate> candidates(nodes.size());
  for (std::uint32_t v = 0; v < nodes.size(); ++v) {
    const OpFamily family = nodes[v].op().family;
    const bool is_work = family != OpFamily::view && family != OpFamily::scalar && nodes[v].result_count() > 0 &&
                         pricer.of({&nodes[v], 1}).ns[0] > 0;
    if (is_work && !is_listed[v])
      candidates[v] = search.candidate(v, keys.try_emplace(nodes[v].op().name, v).first->second);
  }
  WEFT_ASSIGN(const std::vector<Group> groups, plan_groups(search.dag(), candidates));
  for (const Group& group : groups) work.push_back({search.nodes(group), reason_to_stay_apart(search.nodes(group))});
  for (ParallelWork& each : work) each.ns = pricer.of(each.members).ns[0];
  std::ranges::stable_sort(work, std::greater(), &ParallelWork::ns);
  return work;
}

}  // namespace weft::inline v1::detail
