// The passes that fold a batch norm, or other arithmetic on channels, into the layer before it.
//
// A layer is a convolution, or a matrix product such as `linear`. If `s` and `t` hold one number for each output
// channel, then
//
//     layer(x, w, b) * s + t  =  layer(x, w * s, b * s + t)
//
// A batch norm in eval mode has this form, with `s = gamma / sqrt(var + eps)` and `t = beta - mean * s`.
//
// The code is in detail/passes/conv_bn/, and begins in conv_bn_impl.hpp.
#pragma once

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"

namespace weft::inline v1::passes {

/// Makes a batch norm in eval mode scale the weight of the layer before it, instead of the layer's result.
///
///     batch_norm(layer(x, w, b))  =  layer(x, w * s, (b - mean) * s + beta),  s = gamma / sqrt(var + eps)
///
/// The graph computes the new weight and bias in every call. The parameters therefore need not be constant, and
/// gradients still flow to all of them. The pass declines if:
///
/// - the batch norm uses or returns the statistics of its batch, or does not run along the layer's output channels;
/// - anything else reads the layer's result;
/// - `Rewrite::may_reassociate` forbids a change of rounding;
/// - the dtype is f16, in which a scaled weight might overflow;
/// - the weight is both contiguous and channels-last, since the scaled weight would no longer be channels-last.
///
/// The pass has no options.
Pass efficient_conv_bn_eval();

/// Folds a batch norm in eval mode into the constant weight and bias of the layer before it.
///
///     batch_norm(layer(x, w, b))  =  layer(x, w * s, (b - mean) * s + beta),  s = gamma / sqrt(var + eps)
///
/// The new weight and bias are computed in f64, and rounded once. Without an `Evaluator`, that arithmetic stays in the
/// graph as nodes on constants. The pass declines if:
///
/// - the batch norm uses or returns the statistics of its batch, or does not run along the layer's output channels;
/// - a parameter of the layer or of the batch norm is not constant;
/// - anything else reads the layer's result;
/// - `Rewrite::may_reassociate` forbids a change of rounding;
/// - a folded value is not finite;
/// - the dtype is f16, and either all weights of a channel would be subnormal or the folded values cannot be computed;
/// - the new constants would enlarge the weights by more than `Options::max_weight_growth` allows.
///
/// The option `fold_arithmetic` (default false) also folds the arithmetic before and after a batch norm, as
/// `binary_folding` would, so that each weight is rounded only once. The standard pipeline sets it.
Pass fuse_conv_bn();

/// Folds a chain of arithmetic with constants into the constant weight and bias of the layer before it.
///
///     layer(x, w, b) * s + t  =  layer(x, w * s, b * s + t)
///
/// The chain may have any number of `add`, `sub`, `rsub`, `mul`, `div` and `neg` nodes. It is computed in f64, and each
/// new weight is rounded once. Without an `Evaluator`, that arithmetic stays in the graph as nodes on constants.
///
/// The chain ends at a value that has several users. It also ends before a node that divides by the chain's value, that
/// broadcasts the value to a larger shape, that promotes the dtype with no later cast back, or whose other operand is
/// not constant or varies within a channel. The pass declines if:
///
/// - the layer's weight or bias is not constant;
/// - `Rewrite::may_reassociate` forbids a change of rounding;
/// - a folded value is not finite;
/// - the dtype is f16, and either all weights of a channel would be subnormal or the folded values cannot be computed;
/// - the new constants would enlarge the weights by more than `Options::max_weight_growth` allows.
///
/// The pass has no options.
Pass binary_folding();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/conv_bn/conv_bn_impl.hpp"
#endif
