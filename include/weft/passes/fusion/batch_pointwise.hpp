// Independent calls of one pointwise op, on operands of like shapes, become one:
//
//     f(x_i, y_i, c)  =  f(stack(x), stack(y), c)[i]
//
// An operand that all members share is passed as it is. The passes differ only in the ops that they take.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass batch_tanh();
Pass batch_sigmoid();
Pass batch_relu();
Pass batch_aten_tanh();
Pass batch_aten_sigmoid();
Pass batch_aten_relu();
Pass batch_aten_add();
Pass batch_aten_sub();
Pass batch_aten_mul();
Pass batch_aten_div();

Pass batch_pointwise();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/batch_pointwise_impl.hpp"
#endif
