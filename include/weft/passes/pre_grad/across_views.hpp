// An elementwise op gives the same whether it comes before a view or after it, so it can move to the view's source:
//
//     relu(view(cat(x_i)))  =  view(cat(relu(x_i)))          quantize(view(x))  =  view(quantize(x))
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1 {

namespace passes {

Pass sink_cat_after_pointwise();

Pass quant_lift_up();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/across_views_impl.hpp"
#endif
