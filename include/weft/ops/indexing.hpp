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

inline void add_indexing_ops(OpTable& table) {
  table.add(
      "aten.embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False)",
      {.infer = infer_embedding, .layout_use = LayoutUse::none});
  table.add("aten.gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)",
            {.infer = infer_gather, .layout_use = LayoutUse::none});
  const std::pair<std::string, std::string> writes[] = {
      {"aten.index_put", "Tensor?[] indices, Tensor values, bool accumulate=False"},
      {"aten.index_copy", "int dim, Tensor index, Tensor source"}};
  for (const auto& [name, params] : writes) {
    table.add(fmt::format("{}(Tensor self, {})", name, params),
              {.infer = infer_index_write, .in_place_twin = name + "_"});
    table.add(fmt::format("{}_(Tensor! self, {})", name, params),
              {.infer = infer_index_write, .functional_twin = name});
  }
}

}  // namespace weft::inline v1::detail
