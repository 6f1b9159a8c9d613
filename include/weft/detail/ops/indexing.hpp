// Ops that read or write at positions that a tensor gives.
#pragma once

#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/detail/ops/batch/lookups.hpp"
#include "weft/detail/ops/common.hpp"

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

/// Infers advanced indexing. If the indexed dimensions are adjacent, the indices' broadcast shape takes their place in
/// the result. Otherwise the broadcast shape comes first.
inline Status infer_index(Call& call) {
  const Arg::List& indices = call.arg("indices").items();
  WEFT_TRY(check_rank(call.self(), std::ssize(indices)));
  Sizes common, others;
  Dims indexed;
  for (std::int64_t d = 0; d < call.self().rank(); ++d) {
    const TensorMeta* index = d < std::ssize(indices) ? call.meta(indices[d]) : nullptr;
    if (!index) {
      others.push_back(call.self().size(d));
      continue;
    }
    if (index->dtype != DType::i64 && index->dtype != DType::i32)
      return unsupported("indexing with a mask gives a size that depends on the data");
    WEFT_ASSIGN(common, broadcast(std::move(common), index->sizes));
    indexed.push_back(d);
  }
  if (indexed.empty()) return unsupported("there is no index");
  const std::int64_t place = indexed.back() - indexed[0] + 1 == std::ssize(indexed) ? indexed[0] : 0;
  others.insert(others.begin() + place, common.begin(), common.end());
  return add_plain_result(call, call.self().dtype, std::move(others));
}

inline Status infer_index_select(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", call.self().rank()));
  WEFT_TRY(check_rank(call.tensor("index"), 0, 1));
  if (call.self().rank() == 0) return unsupported("self has no dimensions");
  Sizes sizes = call.self().sizes;
  sizes[dim] = call.tensor("index").numel();
  return add_plain_result(call, call.self().dtype, std::move(sizes));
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
      {.infer = infer_embedding, .layout_use = LayoutUse::none, .is_exact = every_call, .batch = embedding_rule()});
  table.add("aten.gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)",
            {.infer = infer_gather, .layout_use = LayoutUse::none, .is_exact = every_call, .batch = gather_rule()});
  fallbacks.add("aten.index.Tensor(Tensor self, Tensor?[] indices)", exact_op(infer_index, index_rule()));
  fallbacks.add("aten._unsafe_index.Tensor(Tensor self, Tensor?[] indices)", exact_op(infer_index));
  fallbacks.add("aten.index_select(Tensor self, int dim, Tensor index)",
                exact_op(infer_index_select, {batch_index_select}));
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
  fallbacks.add_twins("aten.masked_fill.Scalar", ", Tensor mask, Scalar value",
                      exact_op(infer_masked_fill, elementwise_rule()));
  fallbacks.add_twins("aten.masked_fill.Tensor", ", Tensor mask, Tensor value",
                      exact_op(infer_masked_fill, {batch_masked_fill}));
  fallbacks.add_twins("aten.masked_scatter", ", Tensor mask, Tensor source", exact_op(infer_masked_fill));
  fallbacks.add_twins("aten.scatter_reduce.two", at + ", Tensor src, str reduce, bool include_self=True",
                      {.infer = infer_index_write, .finite_derivative = false});
  // No type can be inferred for these ops, so a call is carried as an unknown op, with the type that its file records.
  const OpDef from_data{.infer = [](Call&) -> Status { return unsupported("the result's type depends on the data"); }};
  fallbacks.add("aten.nonzero(Tensor self)", from_data);
  fallbacks.add("aten._local_scalar_dense(Tensor self)", from_data);
}

}  // namespace weft::inline v1::detail
