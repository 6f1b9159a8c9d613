// Independent layer norms of one shape and eps become one:
//
//     layer_norm(x_i, w_i, b_i)  =  (layer_norm(stack(x)) * stack(w) + stack(b))[i]
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"

namespace weft::inline v1 {

namespace passes {

Pass batch_layernorm();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_layernorm_impl.hpp"
#endif
