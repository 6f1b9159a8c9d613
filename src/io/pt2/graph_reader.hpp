#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "io/pt2/module_stacks.hpp"
#include "io/pt2/pt2.hpp"
#include "io/pt2/sympy.hpp"

namespace weft::inline v1::detail::pt2 {

/// Reads one graph of an archive. Its owner adds the inputs and outputs, whose meaning is in the signature.
class GraphReader {
 public:
  struct Shared {
    SympyReader& sizes;
    std::vector<std::string>* warnings;
    bool is_functional = false;
    /// Under autocast, ops do not have the dtypes that inference gives.
    bool in_autocast = false;
    /// Under `vmap` and its kin, a tensor is not what its recorded type says, so nothing there is rewritten.
    int functorch_level = 0;
    int subgraph_depth = 0;
  };

  GraphReader(Graph& graph, const Json& json, Shared shared);

  /// `argument` names a value, or is a literal on which the graph was specialised. A weight's `stored` type, the one
  /// that comes with its data, must agree with the graph's.
  Result<Value> add_input(const Json& argument, Input input = {}, const std::optional<Type>& stored = std::nullopt);
  /// With `modules`, a barrier goes around each call whose signature is preserved.
  Status read_nodes(ModuleStacks* modules = nullptr);
  Result<Arg> read_arg(const Json& argument);

  /// Null if there is none.
  Value find(const std::string& name) const;
  Type read_tensor_type(const Json& meta);

 private:
  /// A value's name, and the table that has its type.
  struct Named {
    std::string name, table;
  };
  struct Outputs {
    std::vector<Named> values;
    Json structure = Json::array();
  };

  static std::optional<Named> named(const std::string& tag, const Json& content);
  static Result<Outputs> read_outputs(const Json& node);

  Result<Type> recorded_type(const Named& value);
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
