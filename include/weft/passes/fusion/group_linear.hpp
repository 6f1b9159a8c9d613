// The pass that fuses independent matrix products of any shapes into a grouped product.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"

namespace weft::inline v1::passes {

/// Fuses independent matrix products of any shapes into one `weft.grouped_linear`, which reads its operands without
/// copying them.
///
///     x_i · w_iᵀ + b_i  =  grouped_linear(x, w, b)[i]
///
/// The fused op also applies the addition of a bias and the activation that follow each member. The pass declines every
/// group if the target lacks the op. A product is left alone if its dtype is not floating, or if its `alpha` or `beta`
/// is not 1.
///
/// The pass has the options that all fusions share, which docs/fusion.md lists. It leaves a product alone if its number
/// of rows, its depth or its width exceeds `max_fuse_tensor_size_group_linear` (default 4096).
Pass group_linear();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/group_linear_impl.hpp"
#endif
