// A fused op runs as its members, each of which writes straight into its place, and then their activations, in place.
// So does an op of the foreach family.
#include "weft/ops/grouped.hpp"
#include "weft/ops/foreach.hpp"

#include "exec/kernel.hpp"

namespace weft::inline v1::detail {
namespace {

/// Where each member's result goes.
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

Result<Step> activation_step(const KernelCall& member, const Activation& activation, Kernels kind) {
  WEFT_ASSIGN(const OpDef* op, member.context.op(activation.op));
  // The member's result is no value of the graph, so an operand stands in for it.
  const auto view_of = [&](Value) { return member.result(); };
  KernelCall call{member.context, *op, {}, view_of, member.results, member.parallel};
  const auto operand = std::ranges::find_if(member.args, [](const Arg& arg) { return arg.get<Value>() != nullptr; });
  for (const CallArg& arg : activation.args(*operand->get<Value>())) call.args.push_back(arg.value);
  return prepare_kernel(call, kind);
}

}  // namespace

Result<Step> prepare_grouped(const KernelCall& call, Kernels kind) {
  WEFT_ASSIGN(std::vector<MemberCall> members, member_calls(call.context, call.op, call.args));
  WEFT_ASSIGN(const std::vector<View> places, member_results(call, members));
  std::vector<KernelCall> calls;
  calls.reserve(members.size());
  for (std::size_t i = 0; i < members.size(); ++i) {
    calls.push_back({call.context, *members[i].op, members[i].args, call.view_of, {places[i]}, call.parallel});
  }
  const Step all_products =
      kind == Kernels::tuned && call.op.family == OpFamily::gemm ? tuned_products(calls) : nullptr;
  std::vector<Step> steps;
  if (all_products) steps.push_back(all_products);
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (!all_products) {
      WEFT_ASSIGN(steps.emplace_back(), prepare_kernel(calls[i], kind));
    }
    if (members[i].activation) {
      WEFT_ASSIGN(steps.emplace_back(), activation_step(calls[i], *members[i].activation, kind));
    }
  }
  return in_sequence(std::move(steps));
}

Result<Step> prepare_foreach(const KernelCall& call, Kernels kind) {
  WEFT_ASSIGN(const std::vector<MemberCall> members, foreach_members(call.context, call.op, call.args));
  std::vector<Step> steps;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const View result = call.results.empty() ? *call.view(members[i].args[0]) : call.results[i];
    WEFT_ASSIGN(
        steps.emplace_back(),
        prepare_kernel({call.context, *members[i].op, members[i].args, call.view_of, {result}, call.parallel}, kind));
  }
  return in_sequence(std::move(steps));
}

}  // namespace weft::inline v1::detail
