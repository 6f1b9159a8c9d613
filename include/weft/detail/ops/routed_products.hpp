// Matrix products whose groups are bounded by a tensor of offsets, as in a mixture of experts. Each offset is the end
// of one group. The ranks of the operands say which size the offsets divide:
//
//     [m, k]         x [groups, k, n]  ->  [m, n]           m
//     [groups, m, k] x [k, n]          ->  [m, n]           n
//     [m, k]         x [k, n]          ->  [groups, m, n]   k
//     [groups, m, k] x [groups, k, n]  ->  [groups, m, n]   none, and there are no offsets
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Result<TensorMeta> routed_product_meta(const TensorMeta& a, const TensorMeta& b, const TensorMeta* offsets) {
  WEFT_TRY(check_rank(a, 2, 3));
  WEFT_TRY(check_rank(b, 2, 3));
  if (a.dtype != b.dtype || !is_floating(a.dtype)) return unsupported("the operands must have one floating dtype");
  if (!possibly(equal(a.size(-1), b.size(-2))))
    return invalid("{} cannot be multiplied with {}", to_string(a.sizes), to_string(b.sizes));
  if ((offsets == nullptr) != (a.rank() + b.rank() == 6))
    return invalid("there must be offsets if, and only if, an operand has two dimensions");
  if (offsets) WEFT_TRY(check_rank(*offsets, 1, 1));
  if (offsets && offsets->dtype != DType::i32 && offsets->dtype != DType::i64)
    return invalid("the offsets are {}", to_string(offsets->dtype));
  const Size groups = (offsets ? *offsets : a).size(0);
  for (const TensorMeta* operand : {&a, &b}) {
    if (operand->rank() == 3 && !possibly(equal(operand->size(0), groups)))
      return invalid("an operand has {} matrices for {} groups", to_string(operand->size(0)), to_string(groups));
  }
  Sizes sizes{a.size(-2), b.size(-1)};
  if (a.rank() == b.rank()) sizes.insert(sizes.begin(), groups);
  return contiguous_tensor(a.dtype, std::move(sizes), a.device);
}

inline Status infer_grouped_mm(Call& call) {
  if (call.has("bias") || call.arg("out_dtype").value_or(call.self().dtype) != call.self().dtype)
    return unsupported("a bias or another dtype is not supported");
  WEFT_ASSIGN(TensorMeta result, routed_product_meta(call.self(), call.tensor("mat2"), call.meta(call.arg("offs"))));
  // ATen pads each row to a multiple of 16 bytes, but its inference does so only on some devices.
  const Size row_bytes = result.size(-1) * item_size(result.dtype);
  if (!row_bytes.is_constant() || row_bytes.constant() % 16 != 0) result.layout.reset();
  return call.result(std::move(result));
}

inline Status infer_grouped_mm_fallback(Call& call) {
  WEFT_TRY(check_rank(call.self(), 2, 2));
  WEFT_TRY(check_rank(call.tensor("weight"), 3, 3));
  WEFT_ASSIGN(TensorMeta result, routed_product_meta(call.self(), call.tensor("weight"), &call.tensor("offs")));
  return call.result(std::move(result));
}

inline void add_routed_product_ops(OpTable& table) {
  // ATen refuses operands whose strides are not multiples of 16 bytes, so their layouts must stay.
  table.add("aten._grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, DType? out_dtype=None)",
            {.infer = infer_grouped_mm, .family = OpFamily::gemm, .layout_use = LayoutUse::opaque});
  // PyTorch traces `_grouped_mm` only in bf16, so for other dtypes transformers exports this op of its own.
  table.add("transformers.grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs)",
            {.infer = infer_grouped_mm_fallback, .family = OpFamily::gemm, .layout_use = LayoutUse::none});
}

}  // namespace weft::inline v1::detail
