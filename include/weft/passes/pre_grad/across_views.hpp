// The passes that move an elementwise op above views.
//
// An elementwise op gives the same elements whether it runs before a view or after it. Both passes cross only views
// that have a single user, and never cross a bit cast, a `detach`, or a view that addresses the storage, such as
// `as_strided`.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes {

/// Moves a `relu` or `tanh` of a `cat` onto the parts of the `cat`, through any views in between.
///
///     relu(view(cat(x_i)))  =  view(cat(relu(x_i)))
///
/// The pass declines if the `cat` has other users, or promotes the dtype of a part. In one run, at most four
/// activations in a row cross one `cat`.
///
/// With the option `only_into_epilogues` (default false), an activation moves only if a fused op could then apply it to
/// every part. The target must have weft's fused ops, and each part must have no other user and come from a `linear`,
/// `mm`, `addmm` or layer norm. The standard pipeline sets this option.
Pass sink_cat_after_pointwise();

/// Moves `quantized_decomposed.quantize_per_tensor` above views, so that it directly follows the node that computes its
/// input.
///
///     quantize(view(x))  =  view(quantize(x))
///
/// The pass declines if the views may leave out elements, since those elements would then be quantised too. It has no
/// options.
Pass quant_lift_up();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/across_views_impl.hpp"
#endif
