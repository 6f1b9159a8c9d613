// The passes that tidy up around the others.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

inline Pass remove_unused() {
  return {"remove_unused", Stage::pre_grad, "drops dead nodes, and frozen weights that nothing uses",
          [](PassContext& pass) {
            pass.rewriter.remove_unused();
            return Status();
          }};
}

inline Pass lower_to_aten() {
  const auto lower = [](const Match& match, Rewrite& rw) {
    if (match.root().op().lower) rw.replace(match.root(), match.root().op().lower(rw, match.root()));
  };
  return rule_pass("lower_to_aten", Stage::freezing, "spells weft's fused ops in ATen, as writing a .pt2 does",
                   {{pattern::any(), lower}});
}

}  // namespace weft::inline v1::passes
