// How values share memory or identity, as far as their own producers and users can tell.
//
// Identity matters because a caller can tell whether two values are one Python object: `unsqueeze_` or `requires_grad_`
// changes a tensor, and leaves its views as they are.
#pragma once

#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// Whether the node only makes views, and so touches no element.
inline bool is_pure_view(Node node) {
  return node.op().family == OpFamily::view && !node.effects().any() && node.result_count() > 0 &&
         node.result().aliasing() == Aliasing::view;
}

/// A scatter's result lies in a copy of its first operand's whole storage, at the same offset.
inline bool copies_the_storage(Node node) {
  return !node.op().view_twin.empty() || (node.has_role(OpRole::copy) && !node.effects().writes);
}

/// The existing value, or the new tensor or constant, whose storage a value may share.
inline Value storage_root(Value value) {
  while (!value.is_defined() && value.base()) value = value.base();
  return value;
}

inline bool may_save_operands(Node node) {
  const OpFamily family = node.op().family;
  return node.op().differentiable && family != OpFamily::view && family != OpFamily::copy;
}

inline bool may_save_results(Node node) {
  return may_save_operands(node) && node.op().family != OpFamily::gemm && !node.has_role(OpRole::convolution);
}

/// Whether autograd may take the value for a view. Many ops with a new result, such as `linear`, end by viewing it.
inline bool may_be_autograd_view(Value value) {
  for (std::size_t i = 0; i < max_view_steps && value.base() && value.producer().effects().writes; ++i)
    value = value.base();
  const Node maker = value.producer();
  if (!maker || value.aliasing() != Aliasing::fresh) return true;
  return maker.op().family != OpFamily::pointwise && maker.op().family != OpFamily::factory &&
         !maker.has_role(OpRole::clone);
}

/// The input to which each value is written back, if any. A caller that is also given the value gets that input.
inline SideTable<ValueId, Value> write_back_targets(const Graph& graph) {
  SideTable<ValueId, Value> targets;
  for (const Output& output : graph.outputs()) {
    if (output.target) targets[*output.value.get<Value>()] = output.target;
  }
  return targets;
}

/// Whether ATen may return the base itself. In-place ops do, and so do conversions, dropouts and a `flatten` that have
/// nothing to do. Every other view is a new object.
inline bool may_be_its_base(Value value) {
  const Node node = value.producer();
  if (!value.base()) return false;
  return node.op().family != OpFamily::view || (node.op().may_return_operand && value.sizes() == value.base().sizes());
}

/// The first value that may be the same object, within a limited number of steps.
inline Value object_of(Value value) {
  for (std::size_t i = 0; i < max_view_steps && may_be_its_base(value); ++i) value = value.base();
  return value;
}

/// Whether the graph may return the value, or a later one that is the same object. After `budget` uses it says yes.
inline bool may_be_returned_itself(Value value, std::size_t budget) {
  for (Values pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (next.use_count() > budget) return true;
    budget -= next.use_count();
    for (const Use& use : next.uses()) {
      if (!use.user) return true;
      const Value result = use.user.result();
      const bool is_same = result.base() == next && may_be_its_base(result);
      if (!is_same && (use.user.op().is_known() && use.user.op().family != OpFamily::region)) continue;
      for (const Value each : use.user.results()) {
        if (each.aliasing() != Aliasing::fresh) pending.push_back(each);
      }
    }
  }
  return false;
}

}  // namespace weft::inline v1::detail
