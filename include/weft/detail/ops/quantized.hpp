// The decomposed quantisation ops of PyTorch's export flow, with one scale and zero point for a whole tensor.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_quantized(Call& call, DType dtype) {
  if (!is_computable(dtype) || !is_computable(call.self().dtype))
    return unsupported("weft does not compute with this dtype");
  return call.result(
      {dtype, call.self().sizes, elementwise_layout(call.self().sizes, {&call.self()}), call.self().device});
}

inline bool is_exact_quantization(Node call) { return call.operand(0).dtype() == DType::f32; }

inline void add_quantized_ops(OpTable& table) {
  const auto quantize = [](Call& call) { return infer_quantized(call, *call.arg("dtype").get<DType>()); };
  const auto dequantize = [](Call& call) { return infer_quantized(call, call.arg("out_dtype").value_or(DType::f32)); };
  const std::pair<const char*, const char*> overloads[] = {
      {"", "float scale, int zero_point, int quant_min, int quant_max"},
      {".tensor", "Tensor scale, Tensor zero_point, int quant_min, int quant_max"},
      {".tensor2", "Tensor scale, Tensor zero_point, Tensor quant_min, Tensor quant_max"}};
  for (const auto& [overload, params] : overloads) {
    const std::string head = fmt::format("quantize_per_tensor{}(Tensor input, {}, DType dtype", overload, params);
    table.add("quantized_decomposed." + head + ")",
              {.infer = quantize, .differentiable = false, .is_exact = is_exact_quantization});
    table.add("quantized_decomposed.de" + head + ", DType? out_dtype=None)",
              {.infer = dequantize, .differentiable = false});
  }
}

}  // namespace weft::inline v1::detail
