// Cancels the ops that cut a tensor into pieces against those that join pieces.
#pragma once

#include "weft/pass/pass.hpp"
#include "weft/passes/pre_grad/join_rules.hpp"
#include "weft/passes/pre_grad/split_rules.hpp"

namespace weft::inline v1::passes {

inline Pass split_cat() {
  const auto run = [](PassContext& pass) {
    Rules rules = detail::split_rules(pass.rewriter);
    std::ranges::move(detail::join_rules(), std::back_inserter(rules));
    return apply_rules(pass.rewriter, rules);
  };
  return {.name = "split_cat",
          .description = "cancels splits against cats and stacks, and merges nested ones",
          .run = run,
          .may_not_pay = true,
          .hides_private_writes = true};
}

}  // namespace weft::inline v1::passes
