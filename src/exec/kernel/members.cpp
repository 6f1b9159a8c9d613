// Grouped ops and foreach ops run as their members. Each member writes directly into its part of the results.
#include "weft/detail/ops/foreach.hpp"
#include "weft/detail/ops/grouped.hpp"

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns the view into which each member writes its result.
Result<std::vector<View>> member_results(const KernelCall& call, std::vector<MemberCall>& members) {
  if (call.arg("cat_dim").is_none()) return call.results;
  const std::int64_t dim = *call.arg("cat_dim").get<std::int64_t>();
  std::map<ValueId, Type> types;
  const auto type_of = [&](Value value) -> const Type& {
    const View view = call.view_of(value);
    return types.try_emplace(value, contiguous_tensor(view.dtype, {view.sizes.begin(), view.sizes.end()}))
        .first->second;
  };
  std::vector<View> places;
  std::int64_t start = 0;
  for (MemberCall& member : members) {
    WEFT_ASSIGN(const TensorMeta meta, member_meta(member, type_of));
    places.push_back(call.result().narrowed(dim, start, meta.size(dim).constant()));
    start += meta.size(dim).constant();
  }
  return places;
}

KernelCall call_of(const MemberCall& member, const KernelCall& whole, const View& result) {
  return {whole.context, *member.op, member.args, whole.view_of, {result}, whole.parallel, member.activation};
}

using PrepareCalls = FunctionRef<Result<Step>(std::span<const KernelCall>)>;

Result<Step> prepare_grouped(const KernelCall& call, PrepareCalls together) {
  WEFT_ASSIGN(std::vector<MemberCall> members, member_calls(call.context, call.op, call.args));
  WEFT_ASSIGN(const std::vector<View> places, member_results(call, members));
  std::vector<KernelCall> calls;
  calls.reserve(members.size());
  for (std::size_t i = 0; i < members.size(); ++i) calls.push_back(call_of(members[i], call, places[i]));
  return calls.empty() ? in_sequence({}) : together(calls);
}

/// Prepares the members to run in order, since members that write in place may depend on each other.
Result<Step> prepare_foreach(const KernelCall& call, PrepareCalls together) {
  WEFT_ASSIGN(const std::vector<MemberCall> members, foreach_members(call.context, call.op, call.args));
  std::vector<Step> steps;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const View result = call.results.empty() ? *call.view(members[i].args[0]) : call.results[i];
    KernelCall member = call_of(members[i], call, result);
    member.overwrites_self = call.results.empty();
    WEFT_ASSIGN(steps.emplace_back(), together({&member, 1}));
  }
  return in_sequence(std::move(steps));
}

}  // namespace

Result<Step> prepare_members(const KernelCall& call, PrepareCalls together) {
  if (call.op.role == OpRole::grouped) return prepare_grouped(call, together);
  return call.op.role == OpRole::foreach ? prepare_foreach(call, together) : together({&call, 1});
}

Status for_each_member(const KernelCall& call, FunctionRef<void(const KernelCall&)> visit) {
  WEFT_TRY(prepare_members(call, [&](std::span<const KernelCall> members) -> Result<Step> {
    for (const KernelCall& member : members) visit(member);
    return Step();
  }));
  return {};
}

}  // namespace weft::inline v1::detail
