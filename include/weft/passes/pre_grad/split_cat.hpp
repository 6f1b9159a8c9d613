// Cancels the ops that cut a tensor into pieces against those that join pieces.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass split_cat();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/split_cat/split_cat_impl.hpp"
#endif
