// Convolutions of one input and one geometry become one:
//
//     conv(x, w_i, b_i)  =  split(conv(x, cat(w), cat(b)), channels)[i]
//
// Grouped ones stay apart, as joined weights would fall into other groups.
#pragma once

#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1 {

namespace passes {

Pass batch_conv_lhs();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_conv_lhs_impl.hpp"
#endif
