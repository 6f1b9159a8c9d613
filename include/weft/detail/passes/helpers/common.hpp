// Small tools for defining and running the shipped passes.
#pragma once

#include "weft/passes/helpers.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Calls `sweep` until a call builds no new value, but at most four times, which keeps a pass linear. The argument of
/// `sweep` is the index that the first value built by that call will get.
inline Status repeat_sweep(const Graph& graph, FunctionRef<Status(std::size_t)> sweep) {
  constexpr int max_sweeps = 4;
  for (int i = 0; i < max_sweeps; ++i) {
    const std::size_t first_new = graph.checkpoint().values;
    WEFT_TRY(sweep(first_new));
    if (graph.checkpoint().values == first_new) break;
  }
  return {};
}

/// Returns whether the target runs ATen's ops one by one, as eager PyTorch does.
inline bool is_for_eager(const PassContext& pass) {
  return !pass.rewriter.can_emit(fused::grouped_linear) && !(pass.target && pass.target->fuses_pointwise());
}

/// Returns `pass` with `value` as the default of `option`, which the pass must declare.
inline Pass with_default(Pass pass, std::string_view option, Arg value) {
  std::ranges::find(pass.options, option, &OptionDef::name)->fallback = std::move(value);
  return pass;
}

}  // namespace weft::inline v1::passes::detail
