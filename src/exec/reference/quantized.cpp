// Quantisation with one scale and zero point for a tensor or for each channel. These kernels round to f32 wherever
// PyTorch does, because the rounding can change the quantised value.
#include <algorithm>
#include <cmath>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// `formula` takes an element, and an array of the scale, the zero point, and the minimum and maximum quantised values.
template <class F>
Kernel per_tensor(F formula) {
  return [=](const KernelCall& call) -> Step {
    std::array<std::optional<View>, 4> views;
    for (std::size_t i = 0; i < views.size(); ++i) views[i] = call.view(call.args[i + 1]);
    return [=, args = call.args, input = call.tensor(0), result = call.result()]() -> Status {
      std::array<double, 4> given{};
      for (std::size_t i = 0; i < given.size(); ++i) {
        if (views[i] && views[i]->numel() != 1) return invalid("a quantisation parameter must have one element");
        given[i] = views[i] ? load<double>(*views[i])[0] : *args[i + 1].number();
      }
      store<double>(load<double>(input).unaryExpr([&](double x) { return formula(x, given); }), result);
      return {};
    };
  };
}

double quantize(double x, const std::array<double, 4>& given) {
  const auto [scale, zero_point, least, greatest] = given;
  const double steps = std::nearbyint(rounded(x * rounded(1 / scale, DType::f32), DType::f32));
  return std::min(std::max(steps + zero_point, least), greatest);
}

double dequantize(double x, const std::array<double, 4>& given) {
  return (x - given[1]) * rounded(given[0], DType::f32);
}

/// PyTorch computes in the dtype of the scales.
Step per_channel(const KernelCall& call) {
  const View input = call.tensor(0), scales = call.tensor(1);
  const std::optional<View> zero_points = call.view(call.args[2]);
  const DType dtype = scales.dtype;
  // Narrow zero points would make the subtraction wrap, and narrow scales would add another rounding.
  const bool has_wide_zeros = !zero_points || zero_points->dtype == DType::i32 || zero_points->dtype == DType::i64;
  if ((dtype != DType::f32 && dtype != DType::f64) || !has_wide_zeros) return nullptr;
  const std::int64_t inner = input.numel(call.arg("axis").value_or<std::int64_t>(0) + 1);
  return [=, quantizes = call.op.role == OpRole::quantize, least = *call.arg("quant_min").number(),
          greatest = *call.arg("quant_max").number(), result = call.result()] {
    const Reals scale = load<double>(scales), zero = zero_points ? load<double>(*zero_points) : Reals(scale.size());
    Reals x = load<double>(input);
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      const Eigen::Index channel = i / inner % scale.size();
      if (quantizes) {
        const double steps = std::nearbyint(rounded(x[i] * rounded(1 / scale[channel], dtype), dtype));
        x[i] = std::min(std::max(rounded(steps + zero[channel], dtype), least), greatest);
      } else {
        x[i] = rounded(rounded(x[i] - zero[channel], dtype) * scale[channel], dtype);
      }
    }
    store(x, result);
    return Status();
  };
}

}  // namespace

void add_reference_quantized(KernelTable& table) {
  for (const std::string overload : {"", ".tensor", ".tensor2"}) {
    table["quantized_decomposed.quantize_per_tensor" + overload] = per_tensor(quantize);
    table["quantized_decomposed.dequantize_per_tensor" + overload] = per_tensor(dequantize);
  }
  table["quantized_decomposed.quantize_per_channel"] = table["quantized_decomposed.dequantize_per_channel"] =
      per_channel;
}

}  // namespace weft::inline v1::detail
