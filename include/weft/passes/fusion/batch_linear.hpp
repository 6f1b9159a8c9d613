// Independent matrix products of one shape become one batched product:
//
//     x_i · w_iᵀ + b_i  =  baddbmm(stack(b), stack(x), stack(w)ᵀ)[i]
//
// A target that has `weft.grouped_linear` gets that instead, and so stacks nothing.
#pragma once

#include "weft/passes/fusion/group_linear.hpp"

namespace weft::inline v1 {

namespace passes {

Pass batch_linear();

Pass batch_linear_post_grad();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_linear_impl.hpp"
#endif
