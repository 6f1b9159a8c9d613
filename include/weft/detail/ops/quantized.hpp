// The decomposed quantisation ops of PyTorch's export flow. A scale and a zero point apply to a whole tensor, to
// one channel, to one token, or to one group of a channel's elements.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_quantized(Call& call, DType dtype) {
  if (!is_computable(dtype) || !is_computable(call.self().dtype))
    return unsupported("weft does not compute with this dtype");
  return call.result(
      {dtype, call.self().sizes, elementwise_layout(call.self().sizes, {&call.self()}), call.self().device});
}

/// Infers the ops that have more than one scale. `dtype` is the result's.
inline Status infer_quantized_in_parts(Call& call, DType dtype) {
  if (!is_computable(dtype) || !is_computable(call.self().dtype))
    return unsupported("weft does not compute with this dtype");
  if (call.has("axis")) {
    WEFT_TRY(check_rank(call.self(), 1));
    WEFT_ASSIGN(const std::int64_t axis, call.dim("axis", call.self().rank()));
    for (const TensorMeta* parameter : std::span(call.tensors()).subspan(1)) {
      if (parameter->sizes != Sizes{call.self().size(axis)})
        return unsupported("there must be one scale and one zero point for each channel");
    }
  }
  return add_plain_result(call, dtype, call.self().sizes);
}

inline bool is_exact_quantization(Node call) { return call.operand(0).dtype() == DType::f32; }

inline void add_quantized_ops(OpTable& table, OpTable& fallbacks) {
  // Adds an op that quantises and the op that reverses it. Only the second has the parameter `result_dtype`.
  const auto add_pair = [](OpTable& to, std::string_view name, std::string_view params, std::string_view result_dtype,
                           Status (*infer)(Call&, DType)) {
    const auto quantize = [infer](Call& call) { return infer(call, *call.arg("dtype").get<DType>()); };
    const auto dequantize = [infer](Call& call) { return infer(call, call.args().back().value_or(DType::f32)); };
    to.add(fmt::format("quantized_decomposed.quantize_{}(Tensor input, {})", name, params),
           {.infer = quantize, .differentiable = false, .is_exact = is_exact_quantization, .role = OpRole::quantize});
    to.add(fmt::format("quantized_decomposed.dequantize_{}(Tensor input, {}, {})", name, params, result_dtype),
           {.infer = dequantize, .differentiable = false, .role = OpRole::dequantize});
  };
  const std::string range = "int quant_min, int quant_max, DType dtype", optional = "DType? out_dtype=None";
  const std::string one = "Tensor scale, Tensor zero_point, ", many = "Tensor scales, Tensor? zero_points, ";
  add_pair(table, "per_tensor", "float scale, int zero_point, " + range, optional, infer_quantized);
  add_pair(table, "per_tensor.tensor", one + range, optional, infer_quantized);
  add_pair(table, "per_tensor.tensor2", one + "Tensor quant_min, Tensor quant_max, DType dtype", optional,
           infer_quantized);
  add_pair(fallbacks, "per_channel", many + "int axis, " + range, optional, infer_quantized_in_parts);
  add_pair(fallbacks, "per_token", many + range, "DType output_dtype", infer_quantized_in_parts);
  add_pair(fallbacks, "per_channel_group", many + range + ", int group_size", "DType output_dtype",
           infer_quantized_in_parts);
}

}  // namespace weft::inline v1::detail
