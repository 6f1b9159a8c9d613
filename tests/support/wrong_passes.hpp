// Passes with the mistakes that commit cannot see.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::test::wrong_passes {

inline Pass of(std::string name, Pattern pattern, void (*rewrite)(const Match&, Rewrite&)) {
  return rule_pass(std::move(name), Stage::pre_grad, "", {{std::move(pattern), rewrite}});
}

inline Pass wrong_axis() {
  return of("wrong_axis", pattern::op("aten.softmax.int", {"x"}), [](const Match& m, Rewrite& rw) {
    const Value exponentials = rw("aten.exp", {m["x"]});
    rw.replace(m.root(), rw.div(exponentials, rw("aten.sum.dim_IntList", {exponentials, Arg::list({0}), true})));
  });
}

inline Pass dropped_alpha() {
  return of("dropped_alpha", pattern::op("aten.sub.Tensor", {"x", "y"}),
            [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw.add(m["x"], rw("aten.neg", {m["y"]}))); });
}

/// Makes `relu` in-place without checking whether anything else reads its operand.
inline Pass unsafe_write() {
  const auto run = [](PassContext& pass) -> Status {
    for (const Node node : pass.rewriter.graph().nodes()) {
      if (!node.is("aten.relu")) continue;
      WEFT_TRY(pass.rewriter.attempt_in_place(
          node, {}, [&](Rewrite& rw) { rw.replace(node, rw("aten.relu_", {node.operand(0)})); }));
    }
    return {};
  };
  return {.name = "unsafe_write", .run = run};
}

inline Pass guess_at_unknown_ops() {
  return of("guess", pattern::any(), [](const Match& m, Rewrite& rw) {
    if (!m.root().op().is_known()) rw.replace(m.root(), rw.mul(m.root().operand(0), 2));
  });
}

/// A correct pass, which adds many later rewrites that the search for the wrong rewrite must get past.
inline Pass negate_twice() {
  return of("negate_twice", pattern::op("aten.cos", {"x"}), [](const Match& m, Rewrite& rw) {
    if (!m["x"].producer().is("aten.neg")) rw.replace(m.root(), rw("aten.cos", {rw("aten.neg", {m["x"]})}));
  });
}

}  // namespace weft::test::wrong_passes
