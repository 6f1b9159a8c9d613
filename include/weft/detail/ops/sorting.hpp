// Ops that order the elements along one dimension, or count them by value.
#pragma once

#include "weft/detail/ops/batch/dims.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_sort(Call& call, bool with_values) {
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", call.self().rank()));
  Sizes sizes = call.self().sizes;
  if (call.has("k")) {
    if (sizes.empty()) return unsupported("self has no dimensions");
    WEFT_ASSIGN(const Size k, call.size("k", 0));
    if (surely(less(sizes[dim], k))) return invalid("k exceeds the size {}", to_string(sizes[dim]));
    sizes[dim] = k;
  }
  if (with_values) WEFT_TRY(add_plain_result(call, call.self().dtype, sizes));
  return add_plain_result(call, DType::i64, std::move(sizes));
}

/// Whether the call leaves the order of its results to the back end.
inline bool is_unsorted(Node call) { return call.arg("sorted") == false; }

/// Unless a sort is stable, the back end chooses the order of equal elements, and the indices show that choice.
inline bool is_exact_sort(Node call) {
  const Value indices = call.result(call.result_count() - 1);
  return call.arg("stable") == true || (!is_unsorted(call) && indices.data_use_count() == 0);
}

inline Status infer_histc(Call& call) {
  const DType dtype = call.self().dtype;
  if (is_floating(dtype) && dtype < DType::f32) return unsupported("ATen rounds the counts while it adds them");
  WEFT_ASSIGN(const Size bins, call.size("bins", 1));
  return call.result(contiguous_tensor(dtype, {bins}, call.self().device));
}

inline void add_sorting_ops(OpTable& table) {
  const auto add = [&](const std::string& schema) {
    table.add(
        "aten." + schema,
        {.infer = [with_values = !schema.starts_with("arg")](Call& call) { return infer_sort(call, with_values); },
         .family = OpFamily::reduction,
         .is_discontinuous = is_unsorted,
         .is_exact = is_exact_sort,
         .batch = dims_rule()});
  };
  add("sort(Tensor self, int dim=-1, bool descending=False)");
  add("sort.stable(Tensor self, bool? stable, int dim=-1, bool descending=False)");
  add("argsort(Tensor self, int dim=-1, bool descending=False)");
  add("argsort.stable(Tensor self, bool stable, int dim=-1, bool descending=False)");
  add("topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)");
  table.add("aten.histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", {.infer = infer_histc,
                                                                                  .family = OpFamily::reduction,
                                                                                  .layout_use = LayoutUse::none,
                                                                                  .differentiable = false,
                                                                                  .is_discontinuous = every_call});
}

}  // namespace weft::inline v1::detail
