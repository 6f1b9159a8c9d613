// Whole layers that ATen has as one op: attention, and the activations that are not elementwise.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/batch/dims.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// The back end chooses the strides of the result, so its layout is left unspecified.
inline Status infer_attention(Call& call) {
  const TensorMeta &query = call.self(), &key = call.tensor("key"), &value = call.tensor("value");
  if (call.arg("dropout_p").number() != 0.0) return unsupported("attention with dropout is random");
  Sizes sizes;
  for (const TensorMeta* operand : {&query, &key, &value}) {
    WEFT_TRY(check_rank(*operand, 2));
    if (operand->dtype != query.dtype || !is_floating(query.dtype))
      return unsupported("the query, key and value must share one floating dtype");
    Sizes batch(operand->sizes.begin(), operand->sizes.end() - 2);
    if (call.flag("enable_gqa") && !batch.empty() && query.rank() > 2) {
      if (!exact_div(query.size(-3), batch.back()))
        return unsupported("the number of query heads may not be a multiple of the number of key or value heads");
      batch.back() = query.size(-3);
    }
    WEFT_ASSIGN(sizes, broadcast(std::move(sizes), batch));
  }
  if (sizes_conflict({query.size(-1), key.size(-2)}, {key.size(-1), value.size(-2)}))
    return invalid("the query, key and value do not match");
  sizes.insert(sizes.end(), {query.size(-2), key.size(-2)});
  if (call.has("attn_mask") && !check_expands(call.tensor("attn_mask").sizes, sizes))
    return unsupported("the mask is larger than the scores");
  sizes.back() = value.size(-1);
  return call.result({query.dtype, std::move(sizes), std::nullopt, query.device});
}

inline Status infer_prelu(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_TRY(check_rank(call.tensor("weight"), 0, 1));
  const Size slopes = call.tensor("weight").numel();
  if (slopes != 1 && (self.rank() < 2 || !possibly(equal(slopes, self.size(1)))))
    return invalid("the weight must hold one value, or one value for each channel");
  return add_plain_result(call, self.dtype, self.sizes);
}

inline Status infer_glu(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  Sizes sizes = call.self().sizes;
  if (!possibly(equal(mod(sizes[dim], 2), 0)))
    return invalid("a size of {} cannot be split in half", to_string(sizes[dim]));
  sizes[dim] = floor_div(sizes[dim], 2);
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline void add_layer_ops(OpTable& table) {
  table.add(
      "aten.scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
      "float dropout_p=0.0, bool is_causal=False, float? scale=None, bool enable_gqa=False)",
      {.infer = infer_attention,
       .family = OpFamily::reduction,
       .layout_use = LayoutUse::opaque,
       .finite_derivative = false,
       .batch = attention_rule()});
  table.add("aten.prelu(Tensor self, Tensor weight)", {.infer = infer_prelu, .batch = prelu_rule()});
  table.add("aten.glu(Tensor self, int dim=-1)", {.infer = infer_glu, .batch = dims_rule()});
}

}  // namespace weft::inline v1::detail
