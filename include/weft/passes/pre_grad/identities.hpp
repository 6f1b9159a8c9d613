// Drops ops that give back what they are given. Where their copy could be seen, commit keeps them.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"

namespace weft::inline v1 {

namespace passes {

Pass remove_identity();

Pass unnecessary_dtype_convert();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/pre_grad/identities_impl.hpp"
#endif
