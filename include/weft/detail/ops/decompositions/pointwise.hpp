// The decompositions of activations and other elementwise ops. Where a function has a kink, its decomposition has the
// derivative that ATen takes there. That is why neither `relu` nor `hardtanh` becomes a `clamp`.
#pragma once

#include <numbers>

#include "weft/detail/ops/decompositions/formula.hpp"

namespace weft::inline v1::detail {

/// where(test > threshold, above, below)
inline Value above_or_below(Builder& b, Value test, const Arg& threshold, Value above, Value below) {
  return b("aten.where.self", {b("aten.gt.Scalar", {test, threshold}), above, below});
}

/// gelu(x) = x / 2 * (1 + erf(x / √2)), or with tanh(√(2 / π) * (x + 0.044715 x³)) in place of the error function
inline Value gelu_formula(Builder& b, const WideCall& call) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const Value x = call.self();
  Value step;
  if (call.arg("approximate") == Arg("tanh")) {
    const Value cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715));
    step = b("aten.tanh", {b.mul(cubic, sqrt2 * inv_sqrtpi)});
  } else if (call.arg("approximate") == Arg("none")) {
    step = b("aten.erf", {b.mul(x, 1 / sqrt2)});
  }
  if (!step) return {};
  const Value half = b.mul(x, 0.5);
  return b.mul(half, b.add(step, 1));
}

/// softplus(x) = where(beta x > threshold, x, log1p(exp(beta x)) / beta)
///
/// The branch that is not taken must not overflow, since its gradient of zero would then become NaN. The same holds in
/// `elu_formula`.
inline Value softplus_formula(Builder& b, const WideCall& call) {
  const Arg beta = call.arg("beta"), threshold = call.arg("threshold");
  const Value x = call.self(), z = scaled(b, x, beta);
  const Value log = b("aten.log1p", {b("aten.exp", {b("aten.clamp_max", {z, threshold})})});
  return above_or_below(b, z, threshold, x, beta.number() == 1 ? log : b.div(log, beta));
}

/// elu(x) = scale * where(x > 0, x, alpha * expm1(input_scale * x))
inline Value elu_formula(Builder& b, const WideCall& call) {
  const Value x = call.self();
  const Value tail = b("aten.expm1", {scaled(b, b("aten.clamp_max", {x, 0}), call.arg("input_scale"))});
  return scaled(b, above_or_below(b, x, 0, x, scaled(b, tail, call.arg("alpha"))), call.arg("scale"));
}

/// prelu(x, w) = where(x > 0, x, x * w), which rounds only once
inline Values decompose_prelu(Builder& b, Node node) {
  const Value x = node.operand(0), weight = node.operand(1);
  const Value slopes = weight.meta().numel() == 1 ? b.reshape(weight, {}) : along_channels(b, weight, x);
  return {above_or_below(b, x, 0, x, b.mul(x, slopes))};
}

/// rsub(x, y, alpha) = y - alpha x
inline Values decompose_rsub(Builder& b, Node node) {
  const Value other = node.operand("other");
  if (other && other.is_tensor()) return {b("aten.sub.Tensor", {other, node.operand(0), node.arg("alpha")})};
  return float_formula([](Builder& on, const WideCall& call) {
    return on.add(on("aten.neg", {scaled(on, call.self(), call.arg("alpha"))}), call.arg("other"));
  })(b, node);
}

inline void add_activation_decompositions(Decompositions& table) {
  table["aten.gelu"] = float_formula(gelu_formula);
  table["aten.softplus"] = float_formula(softplus_formula);
  table["aten.elu"] = float_formula(elu_formula);
  table["aten.prelu"] = decompose_prelu;
  table["aten.silu"] = float_formula([](Builder& b, const WideCall& call) {
    const Value x = call.self();
    return b.mul(x, b("aten.sigmoid", {x}));
  });
  table["aten.mish"] = float_formula([](Builder& b, const WideCall& call) {
    const Value x = call.self();
    return b.mul(x, b("aten.tanh", {b("aten.softplus", {x})}));
  });
  table["aten.leaky_relu"] = float_formula([](Builder& b, const WideCall& call) {
    const Value x = call.self();
    return above_or_below(b, x, 0, x, b.mul(x, call.arg("negative_slope")));
  });
  table["aten.relu6"] = [](Builder& b, Node node) { return Values{b("aten.hardtanh", {node.operand(0), 0, 6})}; };
  table["aten.hardsigmoid"] = float_formula(
      [](Builder& b, const WideCall& call) { return b.div(b("aten.relu6", {b.add(call.self(), 3)}), 6); });
  table["aten.hardswish"] = float_formula([](Builder& b, const WideCall& call) {
    const Value x = call.self();
    return b.mul(x, b("aten.hardsigmoid", {x}));
  });
  table["aten.glu"] = float_formula([](Builder& b, const WideCall& call) {
    const Values halves = b.call("aten.chunk", {call.self(), 2, call.arg("dim")}, 2);
    return b.mul(halves[0], b("aten.sigmoid", {halves[1]}));
  });
}

inline void add_pointwise_decompositions(Decompositions& table) {
  add_activation_decompositions(table);
  for (const std::string name : {"add", "sub", "mul", "div"})
    table["aten." + name + ".Scalar"] = same_call("aten." + name + ".Tensor");
  table["aten.rsub.Tensor"] = table["aten.rsub.Scalar"] = decompose_rsub;
  table["aten.clamp_min"] = same_call("aten.clamp");
  table["aten.clamp_max"] = [](Builder& b, Node node) {
    return Values{b("aten.clamp", {node.operand(0), {"max", node.arg("max")}})};
  };
  table["aten.square"] = [](Builder& b, Node node) { return Values{b.mul(node.operand(0), node.operand(0))}; };
  table["aten.neg"] = float_formula([](Builder& b, const WideCall& call) { return b.mul(call.self(), -1); });
  table["aten.rsqrt"] = float_formula(
      [](Builder& b, const WideCall& call) { return b("aten.reciprocal", {b("aten.sqrt", {call.self()})}); });
  table["aten.addcmul"] = table["aten.addcdiv"] = float_formula([](Builder& b, const WideCall& call) {
    const Value x = call.self(), left = scaled(b, call["tensor1"], call.arg("value")), right = call["tensor2"];
    return b.add(x, call.node.is("aten.addcmul") ? b.mul(left, right) : b.div(left, right));
  });
}

}  // namespace weft::inline v1::detail
