#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/detail/passes/helpers/reshapes.hpp"
#include "weft/passes/pre_grad/remove_reshape.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// reshape(reshape(x, a), b) = reshape(x, b), and reshape(x, sizes of x) = x
inline void collapse_reshapes(const Match& match, Rewrite& rw) {
  const Node last = match.root();
  // Only the last reshape of a chain collapses the chain, so that no node is built only to be replaced again.
  if (!is_reshape(last) || is_reshape(sole_user(last.result()))) return;
  // In core ATen a linear is a product between two reshapes, and a back end looks for all three nodes.
  if (const Node origin = before_reshapes(last.result()).producer();
      (origin.op().family == OpFamily::gemm && is_quantized(origin)) || origin.has_role(OpRole::dequantize))
    return;
  const auto continues = [](Value value) { return is_reshape(value.producer()) && value.data_use_count() == 1; };
  const Sizes& sizes = last.result().sizes();
  Value source = last.operand(0);
  bool copies = last.result().aliasing() == Aliasing::fresh;
  for (std::size_t i = 0; i < max_view_steps && continues(source); ++i) {
    copies |= source.aliasing() == Aliasing::fresh;
    source = source.producer().operand(0);
  }
  if (source.sizes() == sizes && !continues(source)) return rw.replace(last, source);

  const bool needs_copy = source.meta().layout && !view_layout(source.meta(), sizes);
  if (source == last.operand(0) || (needs_copy && !copies)) return;
  for (const char* given : {"size", "shape"}) {
    if (last.op().reshapes && !last.arg(given).is_none())
      return rw.replace(last, rw.reshape(ready_for_reshape(rw, source, sizes), last.arg(given).items()));
  }
  if (can_express_sizes(sizes, {})) rw.replace(last, explicit_reshape(rw, source, sizes));
}

}  // namespace detail

WEFT_INLINE Pass remove_reshape() {
  const Pattern reshape = pattern::op_if([](const OpDef& op) { return op.reshapes || op.role == OpRole::expand; });
  return rule_pass("remove_reshape", Stage::pre_grad,
                   "drops reshapes that change nothing, and collapses chains of them",
                   {{reshape, detail::collapse_reshapes}});
}

}  // namespace weft::inline v1::passes
