// Writes the nodes, arguments and types of an archive's graph as JSON.
#pragma once

#include <string>

#include "io/pt2/module_stacks.hpp"
#include "io/pt2/pt2.hpp"
#include "io/pt2/sympy.hpp"

namespace weft::inline v1::detail::pt2 {

/// Writes one graph of an archive. The caller puts the inputs and outputs in the order that the signature requires.
class GraphWriter {
 public:
  /// `modules` is null for a subgraph.
  GraphWriter(const Graph& graph, const SympyWriter& sizes, const ModuleStacks* modules = nullptr);

  Result<JsonText> write(const Values& inputs, const std::vector<Output>& outputs);

  const std::string& name(Value value) const { return names_.get(value); }
  Result<Json> write_arg(const Arg& arg);
  Result<Json> write_input(Value input);
  Result<Json> write_meta(const TensorMeta& meta, bool requires_grad) const;

 private:
  Result<Json> write_value(Value value) const;
  Result<Json> write_list(const Arg::List& items);
  Result<Json> write_subgraph(const Graph& graph);
  Result<Json> write_inputs(Node node);
  Result<Json> write_outputs(Node node);
  Result<Json> write_node(Node node);
  /// Returns `{table: entry}`, the value's type under the name of the table that it belongs in. Returns a JSON null for
  /// a literal input, which has no entry.
  Result<Json> write_type(Value value) const;
  Json write_metadata(Node node) const;

  const Graph& graph_;
  const SympyWriter& sizes_;
  const ModuleStacks* modules_;
  SideTable<ValueId, std::string> names_;
  UniqueNames node_names_;
};

}  // namespace weft::inline v1::detail::pt2
