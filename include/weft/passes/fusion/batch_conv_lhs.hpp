// The pass that fuses convolutions of one input.
#pragma once

#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1::passes {

/// Fuses convolutions that share their input into one convolution with more output channels, followed by a split.
///
///     conv(x, w_i, b_i)  =  split(conv(x, cat(w), cat(b)), channels)[i]
///
/// The members of a group call one op on floats, with the same kernel size, stride, padding and dilation. A missing
/// bias counts as zero. Grouped convolutions are left alone, because joining their weights would move output channels
/// into other groups.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_conv_lhs();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_conv_lhs_impl.hpp"
#endif
