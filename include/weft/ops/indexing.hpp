// Ops that read or write at positions that a tensor gives.
#pragma once

#include "weft/ops/views.hpp"

namespace weft::inline v1::detail {

inline Status infer_embedding(Call& call) {
  WEFT_TRY(check_rank(call.self(), 2, 2));
  Sizes sizes = call.tensor("indices").sizes;
  sizes.push_back(call.self().size(1));
  return call.result(call.self().dtype, std::move(sizes));
}

inline Status infer_gather(Call& call) {
  WEFT_TRY(call.dim("dim", call.self().rank()));
  return call.result(call.self().dtype, call.tensor("index").sizes);
}

inline Status infer_index_write(Call& call) {
  if (call.has("dim")) WEFT_TRY(call.dim("dim", call.self().rank()));
  if (call.op().params[0].written) return call.view(call.self());
  return call.has("indices") ? infer_like(call) : call.result(call.self().dtype, call.self().sizes);
}

inline Status infer_masked_fill(Call& call) {
  if (call.op().params[0].written) return call.view(call.self());
  WEFT_ASSIGN(Sizes sizes, broadcast(call.self().sizes, call.tensor("mask").sizes));
  return call.result(call.self().dtype, std::move(sizes));
}

inline void add_indexing_ops(OpTable& table, OpTable& fallbacks) {
  table.add(
      "aten.embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False)",
      {.infer = infer_embedding, .layout_use = LayoutUse::none});
  table.add("aten.gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)",
            {.infer = infer_gather, .layout_use = LayoutUse::none});
  const OpDef write{.infer = infer_index_write};
  const std::string put = ", Tensor?[] indices, Tensor values, bool accumulate=False", at = ", int dim, Tensor index";
  table.add_twins("aten.index_put", put, write);
  table.add_twins("aten.index_copy", at + ", Tensor source", write);
  fallbacks.add("aten._unsafe_index_put(Tensor self" + put + ")",
                {.infer = infer_index_write, .in_place_twin = "aten.index_put_"});
  fallbacks.add_twins("aten.index_add", at + ", Tensor source, Scalar alpha=1", write);
  fallbacks.add_twins("aten.scatter.src", at + ", Tensor src", write);
  fallbacks.add_twins("aten.scatter.value", at + ", Scalar value", write);
  fallbacks.add_twins("aten.scatter_add", at + ", Tensor src", write);
  fallbacks.add_twins("aten.masked_fill.Scalar", ", Tensor mask, Scalar value", {.infer = infer_masked_fill});
  fallbacks.add_twins("aten.masked_fill.Tensor", ", Tensor mask, Tensor value", {.infer = infer_masked_fill});
}

}  // namespace weft::inline v1::detail
