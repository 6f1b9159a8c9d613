// reshape(reshape(x, a), b) = reshape(x, b), and reshape(x, sizes of x) = x, for any op that only changes the shape.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1 {

namespace passes {

Pass remove_reshape();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/remove_reshape_impl.hpp"
#endif
