// The spellings of `embedding_bag`, which looks up rows of a table and reduces each bag of rows to one row.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/lookups.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_embedding_bag(Call& call) {
  const TensorMeta &weight = call.self(), &indices = call.tensor("indices"), &offsets = call.tensor("offsets");
  WEFT_TRY(check_rank(weight, 2, 2));
  WEFT_TRY(check_rank(offsets, 1, 1));
  const auto is_index = [](DType dtype) { return dtype == DType::i32 || dtype == DType::i64; };
  if (indices.rank() != 1 || !is_floating(weight.dtype) || !is_index(indices.dtype) || !is_index(offsets.dtype))
    return unsupported("the weight must hold floats, and the indices and offsets must be vectors of i32 or i64");
  const BagMode mode = bag_mode(call.arg("mode"));
  if (mode < BagMode::sum || mode > BagMode::max) return unsupported("the mode is not sum, mean or max");
  if (call.has("per_sample_weights")) {
    const TensorMeta& factors = call.tensor("per_sample_weights");
    if (mode != BagMode::sum || sizes_conflict(factors.sizes, indices.sizes))
      return invalid("per_sample_weights needs the mode sum, and one value for each index");
    if (factors.dtype != weight.dtype) return unsupported("the operands differ in dtype");
  }
  const Size bags = offsets.size(0) - (call.flag("include_last_offset") ? 1 : 0);
  WEFT_TRY(call.result(weight.dtype, {bags, weight.size(1)}));
  // The other results serve only the backward pass. Their shapes depend on the device and on which of ATen's kernels
  // runs, so they are left empty, and a file's record of them takes precedence.
  for (int i = 0; i < 3; ++i) WEFT_TRY(call.varying_result(promote(indices.dtype, offsets.dtype), {0}));
  return {};
}

inline void add_bag_ops(OpTable& table) {
  const OpDef bag{.infer = infer_embedding_bag,
                  .family = OpFamily::reduction,
                  .layout_use = LayoutUse::none,
                  .is_exact = [](Node call) { return bag_mode(call.arg("mode")) == BagMode::max; },
                  .batch = embedding_bag_rule()};
  const std::string operands = "(Tensor weight, Tensor indices, Tensor offsets, ";
  const std::string usual = operands +
                            "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
                            "Tensor? per_sample_weights=None, bool include_last_offset=False";
  table.add("aten.embedding_bag" + usual + ")", bag);
  // Only in this overload does a negative `padding_idx` count from the end. In the two below, it means no padding.
  table.add("aten.embedding_bag.padding_idx" + operands +
                "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
                "bool include_last_offset, int? padding_idx)",
            bag);
  table.add("aten._embedding_bag" + usual + ", int padding_idx=-1)", bag);
  table.add("aten._embedding_bag_forward_only" + usual + ", int padding_idx=-1)", bag);
}

}  // namespace weft::inline v1::detail
