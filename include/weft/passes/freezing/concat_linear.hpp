// `batch_linear_lhs` for constant weights, which it joins at once: two members are then enough to pay.
#pragma once

#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1 {

namespace passes {

Pass concat_linear();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/concat_linear_impl.hpp"
#endif
