#pragma once

#include <string>

#include "io/pt2/pt2.hpp"
#include "io/pt2/sympy.hpp"

namespace weft::inline v1::detail::pt2 {

/// Writes one graph of an archive. Its owner orders the inputs and outputs, as the signature demands.
class GraphWriter {
 public:
  GraphWriter(const Graph& graph, const SympyWriter& sizes);

  Result<Json> write(const Values& inputs, const std::vector<Output>& outputs);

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
  Status record_type(Value value, Json& graph) const;

  const Graph& graph_;
  const SympyWriter& sizes_;
  SideTable<ValueId, std::string> names_;
  UniqueNames node_names_;
};

}  // namespace weft::inline v1::detail::pt2
