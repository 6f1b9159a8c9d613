// A product takes in a swap of the last two axes beside it, and reads that operand transposed:
//
//     linear(x, w, b)ᵀ = w · xᵀ + bᵀ          linear(xᵀ, w, b) = xᵀ · wᵀ + b          matmul(aᵀ, b)
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1 {

namespace passes {

Pass linear_permute_fusion();

Pass permute_linear_fusion();

Pass permute_matmul_fusion();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/permute_fusion_impl.hpp"
#endif
