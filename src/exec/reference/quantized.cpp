// Quantisation with one scale and zero point. These kernels round to f32 wherever PyTorch does, because the rounding
// can change the quantised value.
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

}  // namespace

void add_reference_quantized(KernelTable& table) {
  for (const std::string overload : {"", ".tensor", ".tensor2"}) {
    table["quantized_decomposed.quantize_per_tensor" + overload] = per_tensor(quantize);
    table["quantized_decomposed.dequantize_per_tensor" + overload] = per_tensor(dequantize);
  }
}

}  // namespace weft::inline v1::detail
