// Makes functional updates write their target instead of a copy of it, in one sweep in graph order.
//
// A write through views needs no rule of its own. Once the innermost update is in place, each scatter around it finds
// its source already where it would put it, and so does the write-back.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass reinplace();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/reinplace_impl.hpp"
#endif
