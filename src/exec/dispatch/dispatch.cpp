#include "exec/dispatch/dispatch.hpp"

#include "exec/reference/reference.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {

namespace {

/// Prepares the call without its activation, followed by a step that applies the activation in place.
Result<Step> prepare_with_separate_activation(KernelCall call) {
  const fused::ActivationDef& activation = *std::exchange(call.activation, nullptr);
  WEFT_ASSIGN(const OpDef* op, call.context.op(activation.op));
  // The result may not be a value of the graph, as for a member of a grouped op. So an operand's `Value` serves as a
  // placeholder, which `view_of` maps to the result.
  const auto view_of = [&](Value) { return call.result(); };
  KernelCall second{call.context, *op, {}, view_of, {call.result()}, call.parallel};
  const auto operand = std::ranges::find_if(call.args, [](const Arg& arg) { return arg.get<Value>() != nullptr; });
  for (const CallArg& arg : activation_args(activation, *operand->get<Value>())) second.args.push_back(arg.value);
  std::vector<Step> steps(2);
  WEFT_ASSIGN(steps[0], prepare_kernel(call));
  WEFT_ASSIGN(steps[1], prepare_kernel(second));
  return in_sequence(std::move(steps));
}

/// Like `prepare_kernel`, but prepares a single step for one or more independent calls of the same op.
Result<Step> prepare_together(std::span<const KernelCall> calls) {
  const HostKernel* hosts = host_kernel(calls[0].context, calls[0].op);

  if (calls.size() == 1 && calls[0].activation) return prepare_with_separate_activation(calls[0]);
  if (calls.size() == 1) return hosts ? prepare_host_kernel(calls[0], *hosts) : prepare_reference(calls[0]);
  std::vector<Step> steps;
  for (const KernelCall& call : calls) {
    WEFT_ASSIGN(steps.emplace_back(), prepare_kernel(call));
  }
  return in_sequence(std::move(steps));
}

}  // namespace

bool has_kernel(const Context& context, const OpDef& op) {
  return op.role == OpRole::grouped || op.role == OpRole::foreach || reference_kernel(op) || host_kernel(context, op);
}

bool has_tuned_kernel(const Context& context, const OpDef& op) {
  return op.role == OpRole::grouped || tuned_kernel(op) || host_kernel(context, op);
}

Result<Step> prepare_kernel(const KernelCall& call) { return prepare_members(call, &prepare_together); }

}  // namespace weft::inline v1::detail
