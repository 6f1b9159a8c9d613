#pragma once

#include "weft/pass/observer.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status OnChange::after_pass(const Pass& pass, const Graph& graph, std::size_t rewrites) {
  return rewrites > 0 ? callback_(pass, graph) : Status();
}

WEFT_INLINE VerifyEach::VerifyEach() : OnChange([](const Pass&, const Graph& graph) { return verify(graph); }) {}

}  // namespace weft::inline v1
