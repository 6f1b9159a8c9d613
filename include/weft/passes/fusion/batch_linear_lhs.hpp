// The pass that fuses matrix products of one input.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"
#include "weft/passes/helpers/matrix_product.hpp"

namespace weft::inline v1::passes {

/// Fuses matrix products that share their input into one wide product, followed by a split.
///
///     x · w_iᵀ + b_i  =  split(linear(x, cat(w), cat(b)))[i]
///
/// The members of a group may have any widths, and may read the input through separate reshapes to one shape. A missing
/// bias counts as zero. Products stay apart if their `alpha` or `beta` differ, or if their biases differ in any
/// dimension but the last. A product is left alone if its dtype is not floating.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_linear_lhs();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_linear_lhs_impl.hpp"
#endif
