#pragma once

#include <algorithm>

#include "weft/ir/parse.hpp"

namespace weft::fuzz {

/// Prints the graph with its weights, and parses the result again.
inline Result<Graph> read_again(const Graph& graph) {
  const PrintedGraph printed = print(graph);
  return parse(graph.context(), printed.text, [&](const std::string& key, const TensorMeta*) -> Result<Bytes> {
    return std::ranges::find(printed.payloads, key, &Payload::key)->data;
  });
}

}  // namespace weft::fuzz
