// Replaces nodes on constants with their results. A view becomes another layout on the same bytes, so it needs no
// evaluator and copies nothing.
#pragma once

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

namespace passes {

Pass constant_fold();

}  // namespace passes
}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/passes/freezing/constant_fold_impl.hpp"
#endif
