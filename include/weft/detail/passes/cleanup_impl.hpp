#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/cleanup.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the assertions that cannot fail and that nothing relies on.
///
/// A cast to the dtype that its operand already has would start to convert after `.to()`. weft assumes that it never
/// does, because the assertion before the cast would fail first. That assertion therefore stays as long as the cast.
inline std::vector<Node> needless_checks(const Graph& graph) {
  std::vector<Node> checks;
  SideTable<ValueId, bool> is_cast_later;
  for (Node node = graph.last_node(); node; node = node.previous()) {
    const Value operand = node.operand(0);
    if (node.op().family == OpFamily::copy && operand && node.arg("dtype") == Arg(operand.dtype())) {
      is_cast_later[operand] = true;
    } else if (node.has_role(OpRole::metadata_check)) {
      if (!is_cast_later.get(operand)) checks.push_back(node);
    } else if (node.result_count() == 0 && node.is("aten._assert_scalar")) {
      if (node.arg("self").number().value_or(0) != 0) checks.push_back(node);
    }
  }
  return checks;
}

}  // namespace detail

WEFT_INLINE Pass remove_unused() {
  return {"remove_unused", Stage::pre_grad, "drops dead nodes, proved checks, and frozen weights that nothing uses",
          [](PassContext& pass) {
            pass.rewriter.remove_unused(detail::needless_checks(pass.rewriter.graph()));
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
