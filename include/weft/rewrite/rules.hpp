// Rewrite rules, and the driver that applies them until no rule changes the graph.
//
//     // -(-x) = x
//     using namespace weft::pattern;
//     const Rule double_negation{op("aten.neg", {op("aten.neg", {"x"})}),
//                                [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};
//     const Status status = apply_rules(rewriter, {double_negation});
#pragma once

#include <functional>
#include <vector>

#include "weft/rewrite/pattern.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

/// A pattern, and the function that rewrites each match of the pattern.
struct Rule {
  /// The pattern that a node must match.
  Pattern pattern;
  /// Stages the rewrite of one match. The function may decline with a reason, or skip the match by replacing nothing.
  std::function<void(const Match&, Rewrite&)> rewrite;
};

/// A list of rules. At each node, the rules are tried in order until one of them commits a rewrite.
using Rules = std::vector<Rule>;

/// Applies `rules` to the rewriter's graph until no rule commits a rewrite. The nodes that a rewrite adds or affects
/// are matched again.
///
/// Fails if a pattern names an op that the context lacks, uses another spelling of an op's name, or gives an op too
/// many operands. Also fails if the rules never settle, as when they keep undoing each other. A declined rewrite is not
/// a failure.
Status apply_rules(Rewriter& rewriter, const Rules& rules);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/rules_impl.hpp"
#endif
