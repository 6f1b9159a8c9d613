// The passes that fuse independent matrix products of one shape into a batched product.
#pragma once

#include "weft/passes/fusion/group_linear.hpp"

namespace weft::inline v1::passes {

/// Fuses independent calls of `linear`, or of `matmul` with a matrix, into one batched product.
///
///     x_i · w_iᵀ + b_i  =  baddbmm(stack(b), stack(x), stack(w)ᵀ)[i]
///
/// A target that has `weft.grouped_linear` gets that op instead, which needs no stacks.
///
/// The members of a group call one op, and have the same input shape and result shape. Either all of them have a bias,
/// of one shape, or none does. A product is left alone if its dtype is not floating or its input is a vector.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists.
Pass batch_linear();

/// Fuses independent calls of `mm`, of `addmm`, or of `bmm` with an expanded matrix into one batched product. These are
/// the ops with which core ATen expresses a linear.
///
///     addmm(b_i, x_i, m_i, beta, alpha)  =  baddbmm(stack(b), stack(x), stack(m), beta, alpha)[i]
///
/// A target that has `weft.grouped_linear` gets that op instead, provided that `alpha` and `beta` are 1.
///
/// Groups are formed as in `batch_linear`, and their members must also have the same `alpha` and `beta`. An `addmm` is
/// left alone if its `alpha` is 0 or is not a literal.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists. With `shape_broadcast_batch_linear`
/// (default false), it expands each bias to the shape of the result, so that biases of different shapes can share a
/// group.
Pass batch_linear_post_grad();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_linear_impl.hpp"
#endif
