// Products of one input, whatever their widths, become one:
//
//     x · w_iᵀ + b_i  =  split(linear(x, cat(w), cat(b)))[i]
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"
#include "weft/passes/helpers/matrix_product.hpp"

namespace weft::inline v1 {

namespace passes {

Pass batch_linear_lhs();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_linear_lhs_impl.hpp"
#endif
