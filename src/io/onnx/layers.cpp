// Recognises the layers that exporters spell out and ONNX Runtime fuses again. As one call, such a layer is priced at
// what it really costs, and no rewrite can take a piece out of it.
#include <numbers>

#include "io/onnx/import.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// Returns the first operand of the call that computes `value`, if that is a call of `op`.
Value operand_of(Value value, std::string_view op) {
  return value.producer().is(op) ? value.producer().operand(0) : Value();
}

/// Returns x if `value` is `op(x, number)`, where the literal may have been rounded to f32.
Value with_literal(Value value, std::string_view op, double number) {
  if (!value.producer().is(op)) return {};
  const double given = value.producer().args()[1].number().value_or(0);
  return static_cast<float>(given) == static_cast<float>(number) ? value.producer().operand(0) : Value();
}

/// Returns the two tensors that `op` combines into `value`, in both orders. Returns none if it does not.
std::vector<std::pair<Value, Value>> either_way(Value value, std::string_view op) {
  const Node node = value.producer();
  if (!node.is(op) || node.operand_count() != 2) return {};
  return {{node.operand(0), node.operand(1)}, {node.operand(1), node.operand(0)}};
}

Value halved(Value value) { return with_literal(value, "aten.mul.Tensor", 0.5); }

/// Returns x if `value` is 1 + erf(x / √2).
Value gelu_gate_input(Value value) {
  const Value scaled = operand_of(with_literal(value, "aten.add.Tensor", 1), "aten.erf");
  const Value x = with_literal(scaled, "aten.div.Tensor", std::numbers::sqrt2);
  return x ? x : with_literal(scaled, "aten.mul.Tensor", 1 / std::numbers::sqrt2);
}

/// Returns x if `value` is x * (1 + erf(x / √2)) / 2, with the half in any place.
Value gelu_input(Value value) {
  for (const auto& [x, gate] : either_way(halved(value), "aten.mul.Tensor")) {
    if (gelu_gate_input(gate) == x) return x;
  }
  for (const auto& [a, gate] : either_way(value, "aten.mul.Tensor")) {
    if (gelu_gate_input(halved(gate)) == a) return a;
    if (halved(a) && gelu_gate_input(gate) == halved(a)) return halved(a);
  }
  return {};
}

/// Returns x if `value` is the mean of x along its last dimension.
Value row_mean_input(Value value) {
  const Node mean = value.producer();
  const bool is_of_rows = mean.arg("dim") == Arg::list({value.rank() - 1}) && mean.arg("keepdim") == true;
  return is_of_rows ? operand_of(value, "aten.mean.dim") : Value();
}

struct Norm {
  Value x{}, weight{};
  double eps = 0;
};

bool is_row_weight(Value weight, Value x) { return x.size(-1).is_constant() && weight.sizes() == Sizes{x.size(-1)}; }

/// Describes `value` if it is weight * x / sqrt(mean(x²) + eps).
Norm rms_norm_of(Value value) {
  for (const auto& [normed, weight] : either_way(value, "aten.mul.Tensor")) {
    const Value x = operand_of(normed, "aten.div.Tensor");
    const Value shifted = operand_of(normed.producer().operand(1), "aten.sqrt");
    const std::optional<double> eps = shifted.producer().arg("other").number();
    const Value squares = row_mean_input(operand_of(shifted, "aten.add.Tensor"));
    if (x && eps && with_literal(squares, "aten.pow.Tensor_Scalar", 2) == x && is_row_weight(weight, x))
      return {x, weight, *eps};
  }
  return {};
}

/// Returns x if `value` is x minus the mean of each of its rows.
Value centred_input(Value value) {
  const Value x = operand_of(value, "aten.sub.Tensor");
  return x && row_mean_input(value.producer().operand(1)) == x ? x : Value();
}

}  // namespace

Value recompose_layer(Builder& b, Value value) {
  // One call rounds less often than the steps do, which would show in a narrower dtype.
  if (!value || value.dtype() != DType::f32 || !value.name().empty()) return value;
  if (const Value x = gelu_input(value)) return b("aten.gelu", {x});
  for (const auto& [x, gate] : either_way(value, "aten.mul.Tensor")) {
    if (operand_of(gate, "aten.sigmoid") == x) return b("aten.silu", {x});
  }
  // A layer norm is an RMS norm of centred rows. It is recomposed once its bias has been added.
  if (const auto [x, weight, eps] = rms_norm_of(value); x && !centred_input(x))
    return b("aten.rms_norm", {x, Arg::list({x.size(-1).constant()}), weight, eps});
  for (const auto& [scaled, bias] : either_way(value, "aten.add.Tensor")) {
    const auto [centred, weight, eps] = rms_norm_of(scaled);
    if (const Value x = centred_input(centred); x && is_row_weight(bias, x))
      return b("aten.layer_norm", {x, Arg::list({x.size(-1).constant()}), weight, bias, eps});
  }
  return value;
}

}  // namespace weft::inline v1::detail::onnx
