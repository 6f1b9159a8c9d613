// Independent matrix products of any shapes become one grouped product, which reads its operands where they lie.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/matrix_product.hpp"

namespace weft::inline v1 {

namespace passes {

Pass group_linear();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/fusion/group_linear_impl.hpp"
#endif
