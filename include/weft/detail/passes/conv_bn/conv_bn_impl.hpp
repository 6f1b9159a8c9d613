// The entry point of the three passes that fold a batch norm, or other arithmetic on channels, into the convolution or
// matrix product (the "layer") before it. All three rest on one equation, in which s and t hold one number for each
// output channel:
//
//     layer(x, w, b) * s + t  =  layer(x, w * s, b * s + t)
//
// The files of this folder, in reading order:
//
//     layer.hpp          The algebra. `Layer` describes the layer, `ChannelMap` accumulates s and t, and a few
//                        functions build the new weight, the new bias and the new layer.
//     channel_steps.hpp  `ChannelSteps` finds the chain of foldable nodes after a layer.
//     layer_folder.hpp   `LayerFolder` runs `fuse_conv_bn` and `binary_folding`. It checks the budget for weights,
//                        evaluates the new constants with ../freezing/folder.hpp, and replaces the chain.
//     representable.hpp  Checks that the new constants fit their dtype.
//
// This file defines the passes. It also holds the one rule of `efficient_conv_bn_eval`, which applies the same algebra
// to weights that are not constant, and so evaluates nothing.
#pragma once

#include "weft/detail/passes/conv_bn/layer_folder.hpp"
#include "weft/passes/conv_bn.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// batch_norm(layer(x, w, b)) = layer(x, w * s, (b - mean) * s + beta), where s = gamma / sqrt(var + eps)
///
/// The new weight and bias are nodes that run in every call, in f32 or a wider dtype.
inline void fold_norm_into_live_weight(const Match& match, Rewrite& rw) {
  const Node norm = match.root();
  const Value y = match["y"];
  const std::optional<Layer> layer = layer_of(y.producer());
  if (!layer) return;
  if (const Status fits = check_batch_norm(*layer, {norm, y}); !fits) return rw.decline(fits.error());
  if (is_quantized(layer->node)) return rw.decline("{} is quantised", describe(layer->node));
  if (y.data_use_count() > 1) return rw.decline("{} has other users", describe(y));
  if (const Status may = rw.may_reassociate(norm.result()); !may) return rw.decline(may.error());
  if (y.dtype() == DType::f16) return rw.decline("a scaled weight might not fit f16");

  // If a weight is both contiguous and channels-last, a convolution recognises it as channels-last only by the strides
  // of its size-1 dimensions. Multiplying the weight does not preserve those strides.
  if (is_contiguous(layer->weight.meta()) && possibly(looks_channels_last(layer->weight.meta())))
    return rw.decline("the scaled weight would not be channels-last");

  ChannelMap map(rw, promote(y.dtype(), DType::f32), layer->weight.meta().device);
  map.normalise(norm);
  const Value weight = cast_like(rw, rw.mul(layer->weight, weight_factor(rw, *layer, map.scale())), layer->weight);
  const Value bias = mapped_bias(rw, *layer, map);
  rw.replace(norm.result(), with_parameters(rw, *layer, oriented_weight(rw, *layer, weight), bias));
}

}  // namespace detail

WEFT_INLINE Pass efficient_conv_bn_eval() {
  const Pattern norm = pattern::with_role({OpRole::batch_norm}, {"y"});
  Pass made = rule_pass("efficient_conv_bn_eval", Stage::pre_grad,
                        "an eval batch norm scales the weight of the layer before it, not the layer's result",
                        {{norm, detail::fold_norm_into_live_weight}});
  made.may_not_pay = made.hides_private_writes = true;
  return made;
}

WEFT_INLINE Pass fuse_conv_bn() {
  const auto run = [](PassContext& pass) {
    return detail::LayerFolder(pass, {.batch_norms = true, .arithmetic = pass.option<bool>("fold_arithmetic")}).run();
  };
  return {.name = "fuse_conv_bn",
          .stage = Stage::pre_grad,
          .description = "folds an eval batch norm into a constant convolution or linear",
          .run = run,
          .options = {{"fold_arithmetic", false,
                       "the arithmetic around a batch norm is folded with it, so that a weight is rounded once"}},
          .hides_private_writes = true};
}

WEFT_INLINE Pass binary_folding() {
  return {.name = "binary_folding",
          .stage = Stage::freezing,
          .description = "folds add, sub, mul and div by constants into a constant convolution or linear",
          .run = [](PassContext& pass) { return detail::LayerFolder(pass, {.arithmetic = true}).run(); },
          .hides_private_writes = true};
}

}  // namespace weft::inline v1::passes
