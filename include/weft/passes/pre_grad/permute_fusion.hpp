// The passes that merge a transpose into the matrix product before or after it.
//
// A transpose here is any `transpose` or `permute` that swaps the last two dimensions, and is written `xᵀ`.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes {

/// Replaces a `linear` and a transpose of its result with a product that computes the transposed result directly.
///
///     linear(x, w, b)ᵀ  =  w · xᵀ + bᵀ
///
/// The pass declines if the result of the `linear` has other users. A `linear` whose weight is not a matrix is left
/// alone.
///
/// With the option `only_if_profitable` (default false), the pass does nothing unless the target has weft's fused ops
/// or `Options::permute_fusion` is set. It then also declines if the weight takes more than 64 KiB and the input is a
/// batch of matrices with fewer than 64 rows each, since a batched product reads the weight again for each matrix. The
/// standard pipeline sets this option.
Pass linear_permute_fusion();

/// Replaces a `linear` of a transposed input with a product that reads the input through a transposed view.
///
///     linear(xᵀ, w, b)  =  xᵀ · wᵀ + b
///
/// A `contiguous` or `clone` of the transpose is dropped too, if only the `linear` reads it. A `linear` whose weight is
/// not a matrix is left alone.
///
/// The option `only_if_profitable` (default false) restricts the pass in the same two ways as it restricts
/// `linear_permute_fusion`. The standard pipeline sets this option.
Pass permute_linear_fusion();

/// Merges a transpose of either operand, or of both, into a `bmm` or `matmul`.
///
///     matmul(aᵀ, b)  =  transposed_matmul(a, b, true, false)
///
/// A `contiguous` or `clone` of the transpose is dropped too, if only the product reads it. A target without
/// `weft.transposed_matmul` gets the original op on a transposed view. The pass declines only a rewrite that would
/// break the `Contract` or that the target cannot run.
///
/// With the option `only_if_profitable` (default false), the pass does nothing unless the target has weft's fused ops
/// or `Options::permute_fusion` is set. The standard pipeline sets this option.
Pass permute_matmul_fusion();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/permute_fusion_impl.hpp"
#endif
