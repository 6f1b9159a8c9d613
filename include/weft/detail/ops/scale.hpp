// The op `weft.scale(x, factor)`, which multiplies in f64 and rounds once to the dtype of x. The same computation in
// ATen ops needs two f64 copies of x.
#pragma once

#include "weft/detail/ops/common.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

inline void add_scale_op(OpTable& table) {
  const auto infer = [](Call& call) -> Status {
    const TensorMeta& factor = call.tensor("factor");
    if (!is_floating(call.self().dtype) || factor.dtype != DType::f64)
      return invalid("the operands must be a floating tensor and an f64 factor");
    WEFT_TRY(check_expands(factor.sizes, call.self().sizes));
    return infer_like(call);
  };
  const auto lower = [](Builder& b, Node node) {
    const Value product = b.mul(b("aten._to_copy", {node.operand(0), {"dtype", DType::f64}}), node.operand(1));
    return Values{b("aten._to_copy", {product, {"dtype", node.operand(0).dtype()}})};
  };
  table.add("weft.scale(Tensor self, Tensor factor)", {.infer = infer, .lower = lower});
}

}  // namespace weft::inline v1::detail
