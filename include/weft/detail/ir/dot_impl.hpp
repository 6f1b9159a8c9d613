#pragma once

#include "weft/detail/ir/dot_writer.hpp"
#include "weft/ir/dot.hpp"

namespace weft::inline v1 {

WEFT_INLINE std::string to_dot(const Graph& graph, DotOptions options) {
  return detail::DotWriter(graph, options).text();
}

}  // namespace weft::inline v1
