// Rules, and the worklist that applies them until none fires.
#pragma once

#include <functional>
#include <vector>

#include "weft/rewrite/pattern.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

struct Rule {
  Pattern pattern;
  std::function<void(const Match&, Rewrite&)> rewrite;
};

/// At each node, the first rule that commits wins.
using Rules = std::vector<Rule>;

/// It fails if a pattern names an op that the context lacks or gives one too many operands, or if the rules keep
/// undoing each other.
Status apply_rules(Rewriter& rewriter, const Rules& rules);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/rules_impl.hpp"
#endif
