// Queries about which values share memory or are the same tensor object. They need no `StorageAnalysis`, since they
// look only at the producers and users of a value.
//
// Object identity matters because a caller can tell whether two values are one Python object: `unsqueeze_` or
// `requires_grad_` changes a tensor, and leaves its views as they are.
#pragma once

#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// Whether the node only makes views, and so reads and writes no element.
inline bool is_pure_view(Node node) {
  return node.op().family == OpFamily::view && !node.effects().any() && node.result_count() > 0 &&
         node.result().aliasing() == Aliasing::view;
}

/// Whether the node is a scatter or a functional `copy`. The result of such a node lies in a copy of the whole storage
/// of the first operand, at the same offset as that operand.
inline bool copies_the_storage(Node node) {
  return !node.op().view_twin.empty() || (node.has_role(OpRole::copy) && !node.effects().writes);
}

/// Whether the value is complex, and so may have the conjugate bit.
inline bool is_complex(Value value) { return value.dtype() >= DType::c32 && value.dtype() <= DType::c128; }

/// Whether the node may change an operand's sizes, strides and storage. That is assumed of an unknown op that may write
/// all of its operands.
inline bool may_reshape(Node node) {
  const auto takes_anything = [](const Param& param) { return param.written && param.kind == Param::Kind::any; };
  return !node.op().is_known() && std::ranges::any_of(node.op().params, takes_anything);
}

/// Follows a view that a rewrite has staged back to the value whose storage the view may share. That value is either
/// already in the graph, or a new tensor or constant.
inline Value storage_root(Value value) {
  while (!value.is_defined() && value.base()) value = value.base();
  return value;
}

/// Whether autograd may save the node's operands for the backward pass.
inline bool may_save_operands(Node node) {
  const OpFamily family = node.op().family;
  return node.op().differentiable && family != OpFamily::view && family != OpFamily::copy;
}

/// Whether autograd may save the node's results for the backward pass.
inline bool may_save_results(Node node) {
  return may_save_operands(node) && node.op().family != OpFamily::gemm && !is_convolution(node);
}

/// Whether autograd may treat the value as a view. Even a newly allocated result may be a view to autograd, because
/// many ops, such as `linear`, end by taking a view of the tensor that they computed.
inline bool may_be_autograd_view(Value value) {
  value = pass_helpers::walk_back(value, [](Value each) { return each.base() && each.producer().effects().writes; });
  const Node maker = value.producer();
  if (!maker || value.aliasing() != Aliasing::fresh) return true;
  return maker.op().family != OpFamily::pointwise && maker.op().family != OpFamily::factory &&
         !maker.has_role(OpRole::clone);
}

/// For each value, the input to which a mutation output writes the value back, or null. If the graph also returns such
/// a value, the caller gets that input.
inline SideTable<ValueId, Value> write_back_targets(const Graph& graph) {
  SideTable<ValueId, Value> targets;
  for (const Output& output : graph.outputs()) {
    if (output.target) targets[*output.value.get<Value>()] = output.target;
  }
  return targets;
}

/// Whether ATen may return the value's base itself as the value. In-place ops do so, as do conversions, dropouts and
/// `flatten` when they have nothing to change. Every other view is a new tensor object.
inline bool may_be_its_base(Value value) {
  const Node node = value.producer();
  if (!value.base()) return false;
  return node.op().family != OpFamily::view || (node.op().may_return_operand && value.sizes() == value.base().sizes());
}

/// The earliest value that may be the same tensor object as `value`, looking back at most `max_view_steps` steps.
inline Value object_of(Value value) { return pass_helpers::walk_back(value, may_be_its_base); }

/// Whether the graph may return `value`, or a later value that is the same tensor object. The search gives up and
/// returns true if it would have to visit more than `budget` uses.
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
