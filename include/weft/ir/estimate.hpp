// Estimates of symbolic sizes. They may inform a cost, but must never decide whether a rewrite is legal.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::pass_helpers {

double estimated(Size size);

double estimated_bytes(Value value);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/ir/estimate_impl.hpp"
#endif
