// Marks the constant weights of products and convolutions, so that the CPU executor packs them when it prepares a plan.
// The mark is all that is stored, since the packed layout belongs to the kernels.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass prepack_weights();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/prepack_weights_impl.hpp"
#endif
