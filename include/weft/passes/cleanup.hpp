// The passes that tidy up around the others.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

Pass remove_unused();

Pass lower_to_aten();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/cleanup_impl.hpp"
#endif
