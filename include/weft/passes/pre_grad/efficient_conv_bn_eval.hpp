// The algebra of `fuse_conv_bn` as nodes on the live weights: the batch norm then works on a weight and not on an
// activation, and gradients still flow to all parameters.
#pragma once

#include "weft/detail/passes/conv_bn/channel_steps.hpp"

namespace weft::inline v1 {
namespace detail {

inline void normalise_the_weight(const Match& match, Rewrite& rw) {
  const Node norm = match.root();
  const Value y = norm.operand(0);
  const std::optional<Layer> layer = layer_of(y.producer());
  if (!layer) return;
  if (const Status fits = check_batch_norm(*layer, {norm, y}); !fits) return rw.decline("{}", fits.error().message);
  if (y.data_use_count() > 1) return rw.decline("{} has other users", describe(y));
  if (const Status may = rw.may_reassociate(norm.result()); !may) return rw.decline(may.error());
  if (y.dtype() == DType::f16) return rw.decline("a scaled weight might not fit f16");

  // Only the strides of its size-1 dimensions then tell a convolution that, and a product does not keep those.
  if (is_contiguous(layer->weight.meta()) && possibly(looks_channels_last(layer->weight.meta())))
    return rw.decline("the scaled weight would not be channels-last");

  ChannelMap map(rw, promote(y.dtype(), DType::f32), layer->weight.meta().device);
  map.normalise(norm);
  const Value weight = cast_like(rw, rw.mul(layer->weight, weight_factor(rw, *layer, map.scale())), layer->weight);
  const Value bias = mapped_bias(rw, *layer, map);
  rw.replace(norm.result(), with_parameters(rw, *layer, oriented_weight(rw, *layer, weight), bias));
}

}  // namespace detail

namespace passes {

inline Pass efficient_conv_bn_eval() {
  Pass made = rule_pass("efficient_conv_bn_eval", Stage::pre_grad,
                        "an eval batch norm scales the live weight before it, not the activation",
                        {{pattern::one_of({"aten.batch_norm", "aten._native_batch_norm_legit_no_training"}),
                          detail::normalise_the_weight}});
  made.may_not_pay = made.hides_private_writes = true;
  return made;
}

}  // namespace passes
}  // namespace weft::inline v1
