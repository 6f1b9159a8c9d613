// Finds the rule by which the calls of an op are batched.
#pragma once

#include "weft/ir/batch.hpp"

namespace weft::inline v1 {

/// Returns `op.batch` if that is set, and otherwise the rule that the op's role or family implies. Returns null if the
/// op has no rule.
const BatchRule* batch_rule(const OpDef& op);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ops/batch_rule_impl.hpp"
#endif
