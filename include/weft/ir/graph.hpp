// A graph is a list of nodes in an order in which they can run. Nodes and values are ids into arrays that the graph
// owns, so a copy is a few array copies, and ids mean the same in both.
//
// The editing functions here keep the lists consistent but do not protect the program's meaning. Passes go through
// `Rewriter`, which does.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/call.hpp"
#include "weft/ir/context.hpp"
#include "weft/ir/graph_data.hpp"

namespace weft::inline v1 {

class Graph {
 public:
  /// A subgraph passes the symbols of the graph that will own it.
  explicit Graph(const Context& context, std::shared_ptr<SymbolTable> symbols = std::make_shared<SymbolTable>());

  Graph(const Graph& other);
  Graph(Graph&&) noexcept;
  /// The graph's handles stay valid, and now stand for what has their ids in `other`.
  Graph& operator=(const Graph& other);
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  const Context& context() const;
  const std::shared_ptr<SymbolTable>& symbols() const;

  Metadata& metadata();
  const Metadata& metadata() const;
  /// Named files that travel with the graph, such as sample inputs.
  std::map<std::string, Bytes>& attachments();
  const std::map<std::string, Bytes>& attachments() const;

  // Reading

  Node operator[](NodeId id) const;
  Value operator[](ValueId id) const;
  bool owns(Value value) const;

  bool owns(Node node) const;
  /// An edit that returns nothing ignores a handle that is null, erased or of another graph. This is the first such
  /// mistake, which `verify` reports too.
  Status status() const;

  std::size_t node_count() const;
  bool has_writers() const;
  bool has_rewritable_subgraphs() const;
  Node first_node() const;

  Node last_node() const;
  /// A snapshot, in order.
  std::vector<Node> nodes() const;

  Values inputs() const;

  std::size_t output_count() const;

  Output output(std::size_t index) const;

  std::vector<Output> outputs() const;

  // Building

  Result<Value> add_input(std::string name, Type type, Input input = {});

  Status add_output(Output output);

  /// Makes a node, not yet placed, and infers its results. `declared` types, if given, are checked against those.
  Result<Node> create(const OpDef& op, CallArgs given, const std::vector<Type>* declared = nullptr);

  /// Makes a node, not yet placed, of an op that weft only carries.
  Result<Node> create_unknown(const std::string& name, CallArgs given, const std::vector<Type>& results,
                              const UnknownEffects& effects = {});

  /// Places a new node before `next`, or last. Only now does it count as a user of its operands.
  void insert(Node node, Node next = {});

  /// `rollback` forgets the nodes and inputs made since `checkpoint`. None of those nodes may have been placed.
  struct Checkpoint {
    std::size_t nodes, values, uses, inputs;
  };
  Checkpoint checkpoint() const;
  void rollback(const Checkpoint& mark);

  // Annotating

  void set_name(Value value, std::string name);
  void copy_name(Value from, Value to);
  void set_tag(Value value, std::uint64_t tag);
  void set_tag(Node node, std::uint64_t tag);
  void set_metadata(Node node, Metadata metadata);
  void set_metadata(Value input, Metadata metadata);
  void set_location(std::span<const Node> nodes, Location location);
  void set_location(Node node, Location location) { set_location({&node, 1}, std::move(location)); }

  // Editing

  /// Gives a weight or constant other data. Weights stay tied only if each is given the same bytes.
  Status set_data(Value input, Bytes data);

  void set_type(Value value, Type type);

  void replace_uses(Value from, Value to);

  /// For a placed node.
  void set_operand(Node node, std::size_t index, Value value);

  /// For an output that is a value.
  void set_output(std::size_t index, Value value);

  /// Changes an argument that holds no value, neither before nor after, and that does not change the results.
  void set_attribute(Node node, std::size_t param_index, Arg attribute);

  /// Makes a pointwise node a call of its in-place or functional twin, whose result must have the same type.
  void swap_twin(Node node, const OpDef& twin);

  /// Removes a placed node whose results have no uses. Its handle can still be read.
  void erase(Node node);

  /// Removes an input that has no uses, and lets go of its data.
  void erase_input(Value input);

  /// `erased` has an entry for each output. The others close up.
  void erase_outputs(const std::vector<bool>& erased);

  /// `order` holds every placed node once.
  void reorder(std::span<const Node> order);

 private:
  friend struct detail::GraphData;

  Id<Use> operand_use(Node node, std::size_t index) const;
  void redirect(Id<Use> use, Value to);
  void refuse(std::string_view edit, const Error& error);

  template <class... Handles>
  bool accepts(std::string_view edit, Handles... handles);

  bool accepts_operand(std::string_view edit, Value value);
  Status check_operand(Value value) const;
  Status check_symbols(const Type& type) const;
  static Type with_layout(Type type);
  Status check_input(const Type& type, const Input& input) const;
  Status check_output(const Output& output) const;
  Status check_call(const CallArgs& given, const std::vector<Type>* declared) const;
  Node store(const OpDef& op, std::vector<Arg> args, Inferred inferred);

  std::unique_ptr<detail::GraphData> data_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/graph_impl.hpp"
#endif
