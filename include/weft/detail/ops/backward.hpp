// The core ATen ops that compute gradients. They appear in a graph that holds its own backward pass.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_pool_backward(Call& call) {
  return add_plain_result(call, call.tensor("self").dtype, call.tensor("self").sizes);
}

inline Status infer_embedding_backward(Call& call) {
  WEFT_TRY(check_rank(call.self(), 1));
  WEFT_ASSIGN(const Size rows, call.size("num_weights", 0));
  return add_plain_result(call, call.self().dtype, {rows, call.self().size(-1)});
}

/// Infers the gradients of a layer's input, weight and bias.
inline Status infer_layer_backward(Call& call) {
  // PyTorch returns none for a gradient that is not wanted, and a node cannot have such a result.
  if (call.arg("output_mask") != Arg::list({true, true, true}) || !call.has("weight"))
    return unsupported("a gradient is left out");
  const TensorMeta &input = call.tensor("input"), &weight = call.tensor("weight");
  if (input.dtype != weight.dtype || input.dtype != call.self().dtype)
    return unsupported("the operands differ in dtype");
  const bool is_convolution = call.has("groups");
  if (is_convolution) WEFT_TRY(check_rank(call.self(), weight.rank(), weight.rank()));
  for (const Sizes& sizes : {input.sizes, weight.sizes, is_convolution ? Sizes{call.self().size(1)} : weight.sizes})
    WEFT_TRY(add_plain_result(call, input.dtype, sizes));
  return {};
}

inline void add_backward_ops(OpTable& table) {
  const auto add = [&](const std::string& schema, Status (*infer)(Call&)) {
    table.add("aten." + schema + ")", {.infer = infer});
  };
  const std::string pool = "(Tensor grad_output, Tensor self", norm = "(Tensor grad_out, Tensor input, ";
  const std::string window = pool + ", int[2] kernel_size, int[2] stride, int[2] padding, ";
  add("_adaptive_avg_pool2d_backward" + pool, infer_pool_backward);
  add("avg_pool2d_backward" + window + "bool ceil_mode, bool count_include_pad, int? divisor_override",
      infer_pool_backward);
  add("max_pool2d_with_indices_backward" + window + "int[2] dilation, bool ceil_mode, Tensor indices",
      infer_pool_backward);
  add("embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, "
      "bool scale_grad_by_freq",
      infer_embedding_backward);
  add("convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, "
      "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, bool[3] output_mask",
      infer_layer_backward);
  add("native_group_norm_backward" + norm +
          "Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, bool[3] output_mask",
      infer_layer_backward);
  add("native_layer_norm_backward" + norm +
          "int[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask",
      infer_layer_backward);
}

}  // namespace weft::inline v1::detail
