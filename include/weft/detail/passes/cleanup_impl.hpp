#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/cleanup.hpp"

namespace weft::inline v1::passes {

WEFT_INLINE Pass remove_unused() {
  return {"remove_unused", Stage::pre_grad, "drops dead nodes, and frozen weights that nothing uses",
          [](PassContext& pass) {
            pass.rewriter.remove_unused();
            return Status();
          }};
}

WEFT_INLINE Pass lower_to_aten() {
  const auto lower = [](const Match& match, Rewrite& rw) {
    rw.replace(match.root(), match.root().op().lower(rw, match.root()));
  };
  return rule_pass("lower_to_aten", Stage::freezing, "lowers weft's fused ops to ATen, as writing a .pt2 does",
                   {{pattern::op_if(&OpDef::is_fused), lower}});
}

}  // namespace weft::inline v1::passes
