// Reads the nodes, arguments and types of an archive's graph from JSON.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "io/pt2/module_stacks.hpp"
#include "io/pt2/pt2.hpp"
#include "io/pt2/sympy.hpp"

namespace weft::inline v1::detail::pt2 {

/// Reads one graph of an archive. The caller adds the inputs and outputs, since only the program's signature says what
/// they mean.
class GraphReader {
 public:
  /// The state that a subgraph's reader inherits from the reader of the enclosing graph.
  struct Shared {
    SympyReader& sizes;
    std::vector<std::string>* warnings;
    bool is_functional = false;
    /// Whether the graph is inside an autocast region, where results do not have the dtypes that inference gives.
    bool in_autocast = false;
    /// The nesting depth of `vmap` and similar transforms. Inside a transform, recorded types do not describe the real
    /// tensors, so every op is read as unknown and is not rewritten.
    int functorch_level = 0;
    int subgraph_depth = 0;
  };

  GraphReader(Graph& graph, const Json& json, Shared shared);

  /// Adds a graph input. `argument` names a value, or is a literal on which the graph was specialised. For a weight,
  /// `stored` is the type that comes with its data, and must agree with the type that the graph records.
  Result<Value> add_input(const Json& argument, Input input = {}, const std::optional<Type>& stored = std::nullopt);
  /// Reads all nodes. If `modules` is given, puts a barrier before and after each module call whose signature is
  /// preserved.
  Status read_nodes(ModuleStacks* modules = nullptr);
  Result<Arg> read_arg(const Json& argument);

  /// Returns the value with this name, or null if there is none.
  Value find(const std::string& name) const;
  Type read_tensor_type(const Json& meta);

 private:
  /// A value's name, and the table that has its type.
  struct ValueName {
    std::string name, table;
  };
  struct Outputs {
    std::vector<ValueName> values;
    /// How the values are grouped into outputs; see `key::outputs`.
    Json structure = Json::array();
  };

  static std::optional<ValueName> value_name(const std::string& tag, const Json& content);
  static Result<Outputs> read_outputs(const Json& node);

  Result<Type> recorded_type(const ValueName& value);
  Status define(const std::string& name, Value value);
  Result<Arg> read_tagged(const std::string& tag, const Json& content);
  Result<Arg> read_subgraph(const Json& json);
  Status read_node(const Json& json, ModuleStacks* modules);
  bool has_autocast_dtypes(const OpDef& op, CallArgs args, const std::vector<Type>& types);
  Result<Node> create_known(const OpDef& op, CallArgs args, const std::vector<Type>& types);

  Graph& graph_;
  const Json& json_;
  Shared shared_;
  std::unordered_map<std::string, Value> values_;
  bool has_warned_of_autocast_ = false;
};

}  // namespace weft::inline v1::detail::pt2
