// Folds a batch norm, or other arithmetic on channels, into the convolution or linear before it. With s and t holding
// one number for each output channel,
//
//     layer(x, w, b) * s + t  =  layer(x, w * s, b * s + t)
//
// and a batch norm in eval mode is such a step, with s = gamma / sqrt(var + eps) and t = beta - mean * s.
// The code is in detail/passes/conv_bn/, and begins in conv_bn_impl.hpp.
#pragma once

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"

namespace weft::inline v1 {

namespace passes {

/// Builds the equation from nodes on the live weights. The batch norm then works on a weight and not on an activation,
/// and gradients still flow to all parameters.
Pass efficient_conv_bn_eval();

/// Folds a batch norm into a constant weight and bias.
Pass fuse_conv_bn();

/// Folds additions, subtractions, multiplications and divisions by constants into a constant weight and bias.
Pass binary_folding();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/conv_bn/conv_bn_impl.hpp"
#endif
