#pragma once

#include "weft/detail/passes/fusion/batching.hpp"
#include "weft/detail/passes/fusion/epilogue.hpp"
#include "weft/passes/fusion/batch_pointwise.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// f(x_i, y_i) = grouped_pointwise(f, [x, y], activations)[i]
inline bool as_grouped_pointwise(std::span<const Node> members, Rewrite& rw) {
  const OpDef& op = members[0].op();
  // A grouped op can be saved and verified only if its members are ATen ops.
  if (!rw.can_emit(fused::grouped_pointwise) || op.is_fused()) return false;
  Arg::List calls;
  for (const Node member : members) calls.emplace_back(member.args());
  const Epilogues epilogues(rw, members, fused::grouped_pointwise);
  epilogues.replace_with(rw,
                         rw.call(fused::grouped_pointwise, {op.name, calls, epilogues.activations()}, members.size()));
  return true;
}

/// Returns a pass that fuses the pointwise calls for which `accepts` is true.
inline Pass pointwise_pass(std::string name, Stage stage, std::string description, std::function<bool(Node)> accepts) {
  const auto key = [accepts = std::move(accepts)](Node node) {
    // The nodes of a masked scatter are left alone. `reinplace` gains more from them, but could not recognise the
    // scatter after a fusion.
    const bool fits = node.op().family == OpFamily::pointwise && accepts(node) && !may_be_masked_scatter(node);
    return fits ? batch_key(node) : std::nullopt;
  };
  return fusion_pass_of(std::move(name), stage, std::move(description),
                        [key](const PassContext& pass) { return batching(pass, key, as_grouped_pointwise); });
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
