// Small tools for defining and running the shipped passes.
#pragma once

#include "weft/passes/helpers.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Repeats `sweep` while it builds anything, but only a few times, which keeps a pass linear. It is given the index of
/// the first value that it would build.
inline Status repeat_sweep(const Graph& graph, FunctionRef<Status(std::size_t)> sweep) {
  constexpr int most_sweeps = 4;
  for (int i = 0; i < most_sweeps; ++i) {
    const std::size_t first_new = graph.checkpoint().values;
    WEFT_TRY(sweep(first_new));
    if (graph.checkpoint().values == first_new) break;
  }
  return {};
}

/// The same pass with another default for one of the options that it declares.
inline Pass with_default(Pass pass, std::string_view option, Arg value) {
  std::ranges::find(pass.options, option, &OptionDef::name)->fallback = std::move(value);
  return pass;
}

}  // namespace weft::inline v1::passes::detail
