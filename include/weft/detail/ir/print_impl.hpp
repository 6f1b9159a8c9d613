#pragma once

#include "weft/detail/ir/printer.hpp"
#include "weft/ir/print.hpp"

namespace weft::inline v1 {

WEFT_INLINE PrintedGraph print(const Graph& graph, PrintOptions options) {
  return detail::Printer(options).print(graph);
}

WEFT_INLINE std::string to_string(const Graph& graph, PrintOptions options) { return print(graph, options).text; }

}  // namespace weft::inline v1
