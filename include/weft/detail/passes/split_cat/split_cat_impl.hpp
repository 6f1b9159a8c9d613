#pragma once

#include "weft/detail/passes/split_cat/join_rules.hpp"
#include "weft/detail/passes/split_cat/split_rules.hpp"
#include "weft/passes/pre_grad/split_cat.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Nested cats are merged in sweeps of their own. Were they merged while the other rules still bring them together,
/// each would seem the outermost in turn, and copy all the parts so far.
inline Status cancel_splits_and_joins(PassContext& pass) {
  Rewriter& rewriter = pass.rewriter;
  Rules rules = split_rules();
  std::ranges::move(join_rules(), std::back_inserter(rules));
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
          .cancels_joins = true};
}

}  // namespace weft::inline v1::passes
