// A sum of products on neighbouring pieces of one tensor is one product:
//
//     Σ (split(x)[i] · w_iᵀ + b_i)  =  linear(x, cat(w, 1), Σ b_i)
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass fuse_split_linear_add();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/fuse_split_linear_add_impl.hpp"
#endif
