// The entry point of `split_cat`, which cancels the ops that cut a tensor into pieces against the ops that join pieces.
// A "join" is a cat or a stack, and its operands are its "parts".
//
// The rules, and what they build on:
//
//     split_rules.hpp      The rules that start from a split, an unbind or a select. They replace the pieces of a join
//                          with its parts, merge nested splits, and move pointwise ops and reshapes above a split.
//     join_rules.hpp       The rules that start from a join. They replace neighbouring pieces with a slice of their
//                          source, merge nested cats, and let a fused op write straight into the joined tensor.
//     ../helpers/runs.hpp  Finds the neighbouring pieces among a join's parts, and builds their join from the source.
//
// This file decides the order in which the rules run.
#pragma once

#include "weft/detail/passes/split_cat/join_rules.hpp"
#include "weft/detail/passes/split_cat/split_rules.hpp"
#include "weft/passes/pre_grad/split_cat.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Applies all the rules. Nested cats are merged in separate sweeps. If they were merged while the other rules were
/// still exposing more nested cats, each cat would in turn appear to be the outermost and copy all the parts so far,
/// which would take quadratic time.
inline Status cancel_splits_and_joins(PassContext& pass) {
  Rewriter& rewriter = pass.rewriter;
  Rules rules = split_rules();
  std::ranges::move(join_rules(pass.uses_cost_model), std::back_inserter(rules));
  const Rules merges{{pattern::with_role({OpRole::cat}), merge_nested_cats}};
  WEFT_TRY(apply_rules(rewriter, merges));
  WEFT_TRY(apply_rules(rewriter, rules));
  return repeat_sweep(rewriter.graph(), [&](std::size_t first_new) -> Status {
    WEFT_TRY(apply_rules(rewriter, merges));
    return rewriter.graph().checkpoint().values == first_new ? Status() : apply_rules(rewriter, rules);
  });
}

}  // namespace detail

WEFT_INLINE Pass split_cat() {
  return {.name = "split_cat",
          .description = "cancels splits against cats and stacks, and merges nested ones",
          .run = detail::cancel_splits_and_joins,
          .may_not_pay = true,
          .hides_private_writes = true,
          .cancel_join = detail::join_bundle};
}

}  // namespace weft::inline v1::passes
