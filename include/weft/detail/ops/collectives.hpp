// PyTorch's functional collectives. weft knows their effects, and runs none of them.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_all_reduce(Call& call) {
  const auto add_result = [&](Value operand) {
    TensorMeta meta = *call.meta(operand);
    if (call.op().params[0].written) return call.exact_result(std::move(meta), Aliasing::view, operand);
    // Eager PyTorch makes a contiguous copy, but in some versions tracing records a copy that keeps the strides.
    meta.layout = is_contiguous(meta) ? std::optional(contiguous_layout(meta.sizes)) : std::nullopt;
    return call.exact_result(std::move(meta));
  };
  Status status;
  call.args()[0].for_each_leaf([&](const Arg& leaf) {
    if (status && leaf.get<Value>()) status = add_result(*leaf.get<Value>());
  });
  return status;
}

/// A collective goes on writing its result until `wait_tensor`, so the wait is modelled as that write. Reads of the
/// same memory through any other value are then ordered after the wait too.
inline Status infer_wait(Call& call) {
  call.set_written("tensor");
  return call.view(call.self());
}

inline void add_collective_ops(OpTable& table) {
  constexpr std::string_view how = ", str reduce_op, Any group_name";
  table.add_twins("_c10d_functional.all_reduce", how, {.infer = infer_all_reduce, .ordered = true}, "Tensor{} input");
  table.add_twins("_c10d_functional.all_reduce_coalesced", how,
                  {.infer = infer_all_reduce, .ordered = true, .returns_list = true}, "Tensor{}[] inputs");
  table.add("_c10d_functional.wait_tensor(Tensor tensor)", {.infer = infer_wait, .ordered = true});
}

}  // namespace weft::inline v1::detail
