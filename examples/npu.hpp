// What a compiler for an imaginary accelerator adds to weft: an op, its in-place twin, a rule, a fusion and a target.
#pragma once

#include "weft/pass/pass.hpp"

namespace npu {

using namespace weft;

/// axpy(y, x, a) = y + a x
inline Status add_ops(Context& context) {
  const auto infer = [](Call& call) -> Status {
    if (call.tensor("x").sizes != call.tensor("y").sizes) return invalid("x and y differ in shape");
    return call.op().params[0].written ? call.view(call.self()) : call.result(call.self().dtype, call.self().sizes);
  };
  // With this, weft can run and verify the op, and write it to a .pt2.
  const auto lower = [](Builder& b, Node node) {
    const char* add = node.effects().writes ? "aten.add_.Tensor" : "aten.add.Tensor";
    return Values{b(add, {node.operand("y"), node.operand("x"), node.arg("a")})};
  };
  WEFT_TRY(context.add_op("npu.axpy(Tensor y, Tensor x, Scalar a)",
                          {.infer = infer, .in_place_twin = "npu.axpy_", .lower = lower}));
  return context.add_op("npu.axpy_(Tensor! y, Tensor x, Scalar a)", {.infer = infer, .lower = lower});
}

// y + x * a = axpy(y, x, a)
inline Pass use_axpy() {
  using namespace pattern;
  const auto rewrite = [](const Match& m, Rewrite& rw) {
    if (!m.arg("a").number() || m.root().arg("alpha") != Arg(1)) return;
    if (m["x"].type() != m["y"].type()) return rw.decline("the operands differ in type");
    rw.replace(m.root(), rw("npu.axpy", {m["y"], m["x"], m.arg("a")}));
  };
  const Pattern sum = either_order(op("aten.add.Tensor", {"y", single_use(op("aten.mul.Tensor", {"x", "a"}))}));
  Pass pass = rule_pass("use_axpy", Stage::pre_grad, "a scaled sum is one op", {{sum, rewrite}});
  pass.repeatable = true;
  return pass;
}

// sin(x_i) = sin(stack(x))[i]
inline Pass batch_sin() {
  const auto key = [](Node node) {
    return node.is("aten.sin") ? std::optional(Key(node.operand(0).sizes(), node.operand(0).dtype())) : std::nullopt;
  };
  const auto fuse = [](std::span<const Node> members, Rewrite& rw) {
    rw.replace(members, rw.unbind(rw("aten.sin", {rw.stack(operands_of(members, "self"))}), members.size()));
  };
  return fusion_pass("batch_sin", Stage::pre_grad, "one sin on the stack", {key, fuse});
}

/// A target that supports ATen's ops and its own. Launching a kernel costs far more than moving bytes, and views and
/// copies such as `cat` are free.
class Accelerator final : public Target {
 public:
  bool can_lower(const OpDef& op) const override { return !op.name.starts_with("weft."); }
  double cost(Node node) const override {
    const OpFamily family = node.op().family;
    return family == OpFamily::view || family == OpFamily::copy ? 0 : 5000;
  }
};

}  // namespace npu
