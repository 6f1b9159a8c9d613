// The pass that keeps eager PyTorch from multiplying a batch by a constant one matrix at a time.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Turns a `matmul` or `linear` of a batch and a constant matrix or vector into one product on all rows of the batch.
///
///     x · w  =  reshape(flatten(x) · w)
///     w · x  =  reshape(flatten(xᵀ) · wᵀ)ᵀ
///
/// ATen always does this for a weight that requires grad, which a folded constant does not. Otherwise ATen does it only
/// if the constant is on the right, or is a vector, and the rows are evenly spaced. The pass rewrites the remaining
/// calls, for which ATen would expand the constant and call `bmm`.
///
/// The pass leaves alone a batch of one matrix, a batch with unspecified strides, and a dequantised constant. It
/// declines if each matrix has 16 rows or more, since `bmm` is then as fast and needs no copy. It does nothing for a
/// target with weft's fused ops, and has no options.
Pass flatten_matmul();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/algebra/flatten_matmul_impl.hpp"
#endif
