#pragma once

#include <string>

#include "weft/ir/print.hpp"

namespace weft::inline v1 {
namespace detail {

/// A DOT string in which any name stays text. Graphviz would expand HTML entities and backslash escapes.
inline std::string dot_label(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    if (c == '&') {
      out += "&amp;";
    } else if (c == '\n') {
      out += "\\n";
    } else {
      out += static_cast<unsigned char>(c) < 0x20 ? ' ' : c;
    }
  }
  return out + '"';
}

}  // namespace detail

/// The graph for Graphviz: a box for each node, with its result's type. Subgraphs are not opened.
inline std::string to_dot(const Graph& graph) {
  std::string out = "digraph weft {\n  node [shape=box, fontname=\"Helvetica\"];\n";
  const auto box = [&](const std::string& id, const std::string& label, std::string_view style) {
    out += fmt::format("  {} [label={}{}];\n", id, detail::dot_label(label), style);
  };
  const auto source = [](Value value) {
    return value.producer() ? fmt::format("n{}", value.producer().id().index) : fmt::format("i{}", value.id().index);
  };
  const auto edge = [&](Value from, const std::string& to) { out += fmt::format("  {} -> {};\n", source(from), to); };

  for (const Value input : graph.inputs()) {
    const bool user = input.input()->kind == InputKind::user;
    box(source(input), (user ? input.name() : input.input()->target) + "\n" + to_string(input.type()),
        user ? ", shape=ellipse" : ", shape=plaintext");
  }
  for (const Node node : graph.nodes()) {
    const std::string id = fmt::format("n{}", node.id().index);
    std::string label = node.op().name;
    if (node.result_count() > 0) label += "\n" + to_string(node.result().type());
    if (node.result_count() > 1) label += fmt::format(" and {} more", node.result_count() - 1);
    box(id, label, "");
    for (const Value operand : node.operands()) edge(operand, id);
  }
  std::size_t count = 0;
  for (const Output& output : graph.outputs()) {
    if (output.kind == OutputKind::kept || !output.value.get<Value>()) continue;
    const std::string id = fmt::format("o{}", count++);
    box(id, output.target ? "mutate " + output.target.name() : "output", ", shape=ellipse");
    edge(*output.value.get<Value>(), id);
  }
  return out + "}\n";
}

}  // namespace weft::inline v1
