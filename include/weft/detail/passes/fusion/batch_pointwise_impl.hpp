#pragma once

#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/passes/fusion/batch_pointwise.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the key of a pointwise call: the shape and dtype of each tensor operand, and the value of each other
/// argument.
///
/// In type promotion, a tensor of rank 0 has lower priority than a stack of such tensors would have. If its dtype or
/// device differs from another operand's, it must therefore not be stacked. The key then holds the tensor itself, so
/// that all members share it. If the result has rank 0 too, the call is no candidate.
inline std::optional<Key> pointwise_key(Node node) {
  const Values operands = node.operands();
  const auto differs_from_others = [&](Value own) {
    return std::ranges::any_of(operands, [&](Value other) {
      return other.is_tensor() && (other.dtype() != own.dtype() || other.meta().device != own.meta().device);
    });
  };
  Key key;
  for (const Arg& arg : node.args()) {
    const Value operand = arg.value_or(Value());
    if (!operand || !operand.is_tensor()) {
      key.add(arg);
    } else if (operand.rank() > 0 || !differs_from_others(operand)) {
      key.add(operand.sizes()).add(operand.dtype());
    } else if (node.result().rank() > 0) {
      key.add(operand);
    } else {
      return std::nullopt;
    }
  }
  return key;
}

/// Stacks one operand of all members, so that the stack broadcasts and promotes as each of `parts` did in its member.
///
/// In type promotion, a stack has higher priority than the tensors of rank 0 that it is made of. That matters if those
/// tensors keep their dtype when the module is converted to a narrower one, as plain tensor attributes do. The stack is
/// then cast to the dtype of an operand of `member` that does follow the module.
inline Value stack_like_members(Rewrite& rw, const Values& parts, Node member) {
  const Value stack = stacked_for_rank(rw, parts, member.result().rank() + 1);
  if (parts[0].rank() > 0 || rw.follows_module_dtype(parts[0])) return stack;
  for (const Value other : member.operands()) {
    if (other.rank() > 0 && other.dtype() == stack.dtype() && rw.follows_module_dtype(other))
      return rw("aten.type_as", {stack, other});
  }
  return stack;
}

/// f(x_i, y_i, c) = f(stack(x), stack(y), c)[i]
///
/// A target that has `weft.grouped_pointwise` gets that op instead.
inline void fuse_pointwise(std::span<const Node> members, Rewrite& rw) {
  const OpDef& op = members[0].op();
  Arg::List calls;
  for (const Node member : members) calls.emplace_back(member.args());
  // A grouped op can be saved and verified only if its members are ATen ops.
  if (rw.can_emit(fused::grouped_pointwise) && !op.is_fused()) {
    const Epilogues epilogues(rw, members, fused::grouped_pointwise);
    return epilogues.replace_with(
        rw, rw.call(fused::grouped_pointwise, {op.name, calls, epilogues.activations()}, members.size()));
  }

  const std::int64_t rank = members[0].result().rank();
  const bool are_identical = std::ranges::count(calls, calls[0]) == std::ssize(calls);
  CallArgs args;
  for (std::size_t p = 0; p < op.params.size(); ++p) {
    const Arg& first = calls[0].items()[p];
    Values parts;
    for (const Arg& call : calls) parts.push_back(call.items()[p].value_or(Value()));
    // An operand that all members share is not stacked. But if the members are identical, the operands of full rank are
    // stacked anyway, since the result would otherwise lack the members' axis.
    const bool stacks =
        !all_same(parts) || (are_identical && parts[0] && parts[0].is_tensor() && parts[0].rank() == rank);
    args.emplace_back(stacks ? stack_like_members(rw, parts, members[0]) : first);
  }
  rw.replace(members, rw.unbind(rw.with_gradients_apart(rw(op.name, std::move(args))), members.size()));
}

/// Returns a pass that fuses the pointwise calls for which `accepts` is true.
inline Pass pointwise_pass(std::string name, Stage stage, std::string description, std::function<bool(Node)> accepts) {
  const auto key = [accepts = std::move(accepts)](Node node) {
    // The nodes of a masked scatter are left alone. `reinplace` gains more from them, but could not recognise the
    // scatter after a fusion.
    const bool fits = node.op().family == OpFamily::pointwise && node.result_count() == 1 && accepts(node) &&
                      !may_be_masked_scatter(node);
    return fits ? pointwise_key(node) : std::nullopt;
  };
  return fusion_pass(std::move(name), stage, std::move(description), {key, fuse_pointwise});
}

/// Returns whether `node` calls `op` on two tensors of one shape. For "aten.div.Tensor", a division with a rounding
/// mode counts too.
inline bool is_plain_binary(Node node, std::string_view op) {
  const bool is_op = node.is(op) || (op == "aten.div.Tensor" && node.is("aten.div.Tensor_mode"));
  const Value other = is_op ? node.operand("other") : Value();
  return other && other.is_tensor() && other.sizes() == node.operand(0).sizes();
}

inline Pass unary_pass(std::string_view op, Stage stage) {
  return pointwise_pass(fmt::format("batch_{}{}", stage == Stage::post_grad ? "aten_" : "", op), stage,
                        fmt::format("independent {}s of one shape become one", op),
                        [name = fmt::format("aten.{}", op)](Node node) { return node.is(name); });
}

inline Pass binary_pass(std::string_view op) {
  return pointwise_pass(fmt::format("batch_aten_{}", op), Stage::post_grad,
                        fmt::format("independent {}s of two tensors of one shape become one", op),
                        [name = fmt::format("aten.{}.Tensor", op)](Node node) { return is_plain_binary(node, name); });
}

}  // namespace detail

WEFT_INLINE Pass batch_tanh() { return detail::unary_pass("tanh", Stage::pre_grad); }
WEFT_INLINE Pass batch_sigmoid() { return detail::unary_pass("sigmoid", Stage::pre_grad); }
WEFT_INLINE Pass batch_relu() { return detail::unary_pass("relu", Stage::pre_grad); }
WEFT_INLINE Pass batch_aten_tanh() { return detail::unary_pass("tanh", Stage::post_grad); }
WEFT_INLINE Pass batch_aten_sigmoid() { return detail::unary_pass("sigmoid", Stage::post_grad); }
WEFT_INLINE Pass batch_aten_relu() { return detail::unary_pass("relu", Stage::post_grad); }
WEFT_INLINE Pass batch_aten_add() { return detail::binary_pass("add"); }
WEFT_INLINE Pass batch_aten_sub() { return detail::binary_pass("sub"); }
WEFT_INLINE Pass batch_aten_mul() { return detail::binary_pass("mul"); }
WEFT_INLINE Pass batch_aten_div() { return detail::binary_pass("div"); }

WEFT_INLINE Pass batch_pointwise() {
  const auto has_no_pass_of_its_own = [](Node node) {
    for (const char* op : {"aten.add.Tensor", "aten.sub.Tensor", "aten.mul.Tensor", "aten.div.Tensor"}) {
      if (detail::is_plain_binary(node, op)) return false;
    }
    return !node.is("aten.tanh") && !node.is("aten.sigmoid") && !node.is("aten.relu");
  };
  return detail::pointwise_pass("batch_pointwise", Stage::pre_grad,
                                "independent calls of any other pointwise op become one", has_no_pass_of_its_own);
}

}  // namespace weft::inline v1::passes
