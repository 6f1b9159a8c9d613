// The decompositions of means, softmax and norms. A norm's decomposition leaves out the statistics that only the
// backward pass reads.
#pragma once

#include "weft/detail/ops/decompositions/formula.hpp"

namespace weft::inline v1::detail {

/// mean(x) = sum(x) / n
inline Value mean_formula(Builder& b, const WideCall& call) {
  const Value x = call.self();
  const Arg dims = call.arg("dim");
  Arg count = dims.items().empty() ? size_product(b, x, 0, x.rank()) : Arg(1);
  for (const Arg& dim : x.rank() > 0 ? dims.items() : Arg::List()) {
    const std::int64_t d = *dim.get<std::int64_t>();
    count = count.get<std::int64_t>() ? size_product(b, x, d, d + 1, *count.get<std::int64_t>())
                                      : b("python._operator.mul", {count, b.size(x, d)});
  }
  return b.div(b("aten.sum.dim_IntList", {x, dims, call.arg("keepdim") == true}), count);
}

/// Returns the largest elements along the call's `dim`, or null if there may be none. An `amax` would then fail.
inline Value largest_along_dim(Builder& b, const WideCall& call, Value x) {
  const Arg dim = call.arg("dim");
  const bool may_be_empty = x.rank() > 0 && possibly(equal(x.size(*dim.get<std::int64_t>()), 0));
  return may_be_empty ? Value() : b("aten.amax", {x, dim, true});
}

/// softmax(x) = exp(s) / sum(exp(s)) and log_softmax(x) = s - log(sum(exp(s))), where s = x - amax(x)
inline Value softmax_formula(Builder& b, const WideCall& call) {
  const Value x = call.self(), largest = largest_along_dim(b, call, x);
  if (!largest) return {};
  const Value shifted = b.sub(x, largest), powers = b("aten.exp", {shifted});
  const Value total = b("aten.sum.dim_IntList", {powers, call.arg("dim"), true});
  const bool is_logarithm = call.node.is("aten.log_softmax.int");
  return is_logarithm ? b.sub(shifted, b("aten.log", {total})) : b.div(powers, total);
}

/// A line whose elements are all -inf is kept out of the `softmax`, whose NaNs would otherwise reach the gradient.
inline Value safe_softmax_formula(Builder& b, const WideCall& call) {
  const Value x = call.self(), largest = largest_along_dim(b, call, x);
  if (!largest) return {};
  const Value is_live = b("aten.ne.Scalar", {largest, -std::numeric_limits<double>::infinity()});
  const auto or_zero = [&](Value value) { return b("aten.where.ScalarOther", {is_live, value, 0}); };
  return or_zero(b("aten.softmax.int", {or_zero(x), call.arg("dim")}));
}

/// Returns (x - mean(x)) / sqrt(variance(x) + eps) over the last `count` dimensions. Without `centres`, the mean is 0.
inline Value standardised(Builder& b, Value x, std::int64_t count, const Arg& eps, bool centres = true) {
  Dims dims(count);
  std::iota(dims.begin(), dims.end(), x.rank() - count);
  const auto mean = [&](Value value) { return b("aten.mean.dim", {value, dims, true}); };
  if (centres) x = b.sub(x, mean(x));
  return b.div(x, b("aten.sqrt", {b.add(mean(b.mul(x, x)), eps)}));
}

/// `weight` and `bias` may be null.
inline Value scaled_and_shifted(Builder& b, Value x, Value weight, Value bias) {
  if (weight) x = b.mul(x, weight);
  return bias ? b.add(x, bias) : x;
}

inline Value layer_norm_formula(Builder& b, const WideCall& call) {
  const Value x = call.self();
  const std::int64_t count = std::ssize(call.arg("normalized_shape").items());
  if (count == 0) return {};
  const double eps = call.arg("eps").number().value_or(x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                                               : std::numeric_limits<float>::epsilon());
  const Value plain = standardised(b, x, count, eps, !call.node.is("aten.rms_norm")), weight = call["weight"];
  return scaled_and_shifted(b, plain, weight, call["bias"]);
}

/// A group norm is a layer norm over the last dimension of [batch, groups, all else].
inline Value group_norm_formula(Builder& b, const WideCall& call) {
  const Value x = call.self();
  const Arg groups = call.node.is("aten.instance_norm") ? b.size(x, 1)
                     : call.node.is("aten.group_norm")  ? call.arg("num_groups")
                                                        : call.arg("group");
  if (!groups.get<std::int64_t>() || !x.size(1).is_constant()) return {};
  const Arg length = size_product(b, x, 2, x.rank(), x.size(1).constant() / *groups.get<std::int64_t>());
  const Value lines = standardised(b, b.reshape(x, {b.size(x, 0), groups, length}), 1, call.arg("eps"));
  const Value plain = b.reshape(lines, b.sizes(x)), weight = along_channels(b, call["weight"], x);
  return scaled_and_shifted(b, plain, weight, along_channels(b, call["bias"], x));
}

/// batch_norm(x) = (x - mean) / sqrt(variance + eps) * weight + bias, with the running statistics
inline Value batch_norm_formula(Builder& b, const WideCall& call) {
  const Value x = call.self();
  const auto per_channel = [&](std::string_view name) { return along_channels(b, call[name], x); };
  const Value mean = per_channel("running_mean"), variance = per_channel("running_var");
  if (call.arg("training") == true || !mean || !variance) return {};
  const Value deviation = b("aten.sqrt", {b.add(variance, call.arg("eps"))}), weight = per_channel("weight");
  const Value centred = b.sub(x, mean), factor = weight ? b.div(weight, deviation) : Value();
  const Value plain = weight ? centred : b.div(centred, deviation);
  return scaled_and_shifted(b, plain, factor, per_channel("bias"));
}

inline void add_reduction_decompositions(Decompositions& table) {
  table["aten.mean"] = table["aten.mean.dim"] = float_formula(mean_formula);
  table["aten.softmax.int"] = table["aten.log_softmax.int"] = float_formula(softmax_formula);
  table["aten._safe_softmax"] = float_formula(safe_softmax_formula);
  for (const std::string name : {"softmax", "log_softmax"}) {
    table["aten._" + name] = [op = "aten." + name + ".int"](Builder& b, Node node) {
      return Values{b(op, {converted(b, node.operand(0), node.result().dtype()), node.arg("dim")})};
    };
  }
  table["aten.layer_norm"] = table["aten.rms_norm"] = float_formula(layer_norm_formula);
  table["aten.native_layer_norm"] = [](Builder& b, Node node) {
    return Values{same_call("aten.layer_norm")(b, node)[0], {}, {}};
  };
  for (const std::string name : {"group_norm", "native_group_norm", "instance_norm"})
    table["aten." + name] = float_formula(group_norm_formula);
  table["aten.batch_norm"] = table["aten._native_batch_norm_legit_no_training"] = float_formula(batch_norm_formula);
}

}  // namespace weft::inline v1::detail
