// The algebra of folding into a layer, which is a convolution or a matrix product. If s and t hold one number for each
// output channel, then
//
//     layer(x, w, b) * s + t  =  layer(x, w * s, b * s + t)
//
// `ChannelMap` accumulates s and t. The functions after it build the right-hand side.
#pragma once

#include "weft/detail/passes/fusion/products.hpp"

namespace weft::inline v1::passes::detail {

/// A convolution, or a product of rows and a matrix.
struct Layer {
  Node node;
  Value weight;
  /// Null if the layer has no bias, or ignores it.
  Value bias;
  /// The axis of the weight that indexes the output channels. For a transposed convolution this is axis 1, which spans
  /// the output channels of only one group.
  std::int64_t axis = 0;
  std::int64_t groups = 1;
  /// The dimension of the result that indexes the output channels. It is counted from the end, and so is negative.
  std::int64_t channel_dim = -1;
  /// None for a convolution.
  std::optional<MatrixProduct> product{};

  Size channels() const { return node.result().size(channel_dim); }
};

/// Describes `node` as a layer. Returns none unless the node is a convolution or a matrix product, its dtype is
/// floating, and its weight has constant sizes and is not empty.
inline std::optional<Layer> layer_of(Node node) {
  Layer layer{node, {}, {}};
  if (is_convolution(node) && node.arg("groups").get<std::int64_t>() && is_floating(node.result().dtype())) {
    const Value weight = node.operand("weight");
    layer = {node,
             weight,
             node.operand("bias"),
             output_channel_axis(node),
             *node.arg("groups").get<std::int64_t>(),
             1 - weight.rank()};
  } else if (const std::optional<MatrixProduct> product = matrix_product(node); product && product->beta.number()) {
    // With a beta of 0, ATen ignores the bias entirely, even if it holds NaNs.
    layer = {node,
             product->weight ? product->weight : product->right,
             product->beta.number() == 0.0 ? Value() : product->bias,
             product->weight ? 0 : 1,
             1,
             -1,
             product};
  }
  return layer.weight && is_static(layer.weight.meta()) && !is_empty(layer.weight.meta()) ? std::optional(layer)
                                                                                          : std::nullopt;
}

/// The function y ↦ y * scale + shift, built up step by step as nodes of a rewrite.
///
/// The scale and the shift are vectors of `dtype`, with either one entry for each channel or a single entry for all
/// channels. A null scale stands for 1, and a null shift for 0.
class ChannelMap {
 public:
  ChannelMap(Rewrite& rw, DType dtype, Device device) : rw_(rw), dtype_(dtype), device_(std::move(device)) {}

  Value scale() const { return scale_; }
  Value shift() const { return shift_; }

  /// Converts `given` to a vector of the map's dtype, on the map's device. `given` is a number, or a tensor of any
  /// shape and dtype that has one element for each channel or a single element.
  Value vector(const Arg& given) const {
    if (given.number()) return rw_("aten.full", {Arg::list({1}), given, {"dtype", dtype_}, {"device", device_}});
    const Value tensor = given.value_or(Value());
    return widened(tensor.rank() == 1 ? tensor : rw_.flatten(tensor));
  }

  /// Converts `x` to the map's dtype and device.
  Value widened(Value x) const {
    if (x.meta().device != device_) return rw_("aten._to_copy", {x, {"dtype", dtype_}, {"device", device_}});
    return x.dtype() == dtype_ ? x : rw_("aten._to_copy", {x, {"dtype", dtype_}});
  }

  /// Appends the step y ↦ y * factor.
  void multiply(Value factor) {
    scale_ = scale_ ? rw_.mul(scale_, factor) : factor;
    if (shift_) shift_ = rw_.mul(shift_, factor);
  }

  /// Appends the step y ↦ y + term.
  void add(Value term) { shift_ = shift_ ? rw_.add(shift_, term) : term; }

  /// Appends a batch norm: y ↦ (y - mean) / sqrt(var + eps) * weight + bias.
  void normalise(Node batch_norm) {
    add(rw_("aten.neg", {vector(batch_norm.arg("running_mean"))}));
    Value factor = rw_("aten.rsqrt", {rw_.add(vector(batch_norm.arg("running_var")), batch_norm.arg("eps"))});
    if (const Value weight = batch_norm.operand("weight")) factor = rw_.mul(factor, vector(weight));
    multiply(factor);
    if (const Value bias = batch_norm.operand("bias")) add(vector(bias));
  }

 private:
  Rewrite& rw_;
  DType dtype_;
  Device device_;
  Value scale_, shift_;
};

/// Returns `scale` in a shape that broadcasts against the layer's weight.
inline Value weight_factor(Rewrite& rw, const Layer& layer, Value scale) {
  if (!rw.ok() || scale.size(0) == 1) return scale;
  const Sizes& weight = layer.weight.sizes();
  Sizes sizes(weight.size() - layer.axis, 1);
  sizes[0] = weight[layer.axis];
  if (layer.axis == 0 || layer.groups == 1) return reshape_to(rw, scale, sizes);
  // This is a grouped transposed convolution. Axis 0 of its weight indexes the input channels, and each input channel
  // needs the scales of the output channels in its own group.
  const std::int64_t inputs = weight[0].constant();
  const Value by_group = rw.reshape(scale, {layer.groups, 1, -1});
  return reshape_to(rw, rw.expand(by_group, {-1, inputs / layer.groups, -1}), with_dim(sizes, 0, inputs));
}

/// Returns the new bias, beta * b * scale + shift, in the dtype of the weight. Here beta is the factor of an `addmm`'s
/// bias, and otherwise 1. Returns null if the layer has no bias and the map has no shift.
inline Value mapped_bias(Rewrite& rw, const Layer& layer, const ChannelMap& map) {
  Value bias = layer.bias ? map.widened(layer.bias) : Value();
  if (bias && layer.product && layer.product->beta != 1) bias = rw.mul(bias, layer.product->beta);
  if (bias && map.scale()) bias = rw.mul(bias, map.scale());
  if (map.shift()) bias = bias ? rw.add(bias, map.shift()) : map.shift();
  if (!bias) return {};
  if (bias.rank() == 1 && bias.size(0) != layer.channels())
    bias = rw.contiguous_copy(rw.expand(bias, {layer.channels().constant()}));
  return cast_like(rw, bias, layer.weight);
}

/// Transposes `weight`, which has the shape of `layer.weight`, if `with_parameters` needs the other orientation. `mm`
/// and `addmm` take [k, n], and `linear` takes [n, k]. The weight of a convolution is returned as it is.
inline Value oriented_weight(Rewrite& rw, const Layer& layer, Value weight) {
  const bool is_core = is_core_product(layer.node);
  return layer.product && is_core == (layer.axis == 0) ? rw.permute(weight, {1, 0}) : weight;
}

/// Builds the layer again with new parameters. `weight` comes from `oriented_weight`, and `bias` from `mapped_bias`.
inline Value with_parameters(Rewrite& rw, const Layer& layer, Value weight, Value bias) {
  if (!layer.product) {
    std::vector<Arg> args = layer.node.args();
    args[1] = weight;
    args[2] = bias;
    return rw.repeat(layer.node, {args.begin(), args.end()});
  }
  const Value x = layer.product->input;
  if (!is_core_product(layer.node)) return rw.linear(x, weight, bias);
  if (bias) return rw("aten.addmm", {bias, x, weight, 1, layer.product->alpha});
  return layer.node.is("aten.mm") ? rw("aten.mm", {x, weight})
                                  : rw("aten.addmm", {layer.product->bias, x, weight, 0, layer.product->alpha});
}

}  // namespace weft::inline v1::passes::detail
