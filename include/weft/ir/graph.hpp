// A graph has inputs, outputs, and a list of nodes in an order in which the nodes can run. Nodes and values are ids
// into arrays that the graph owns. Copying a graph therefore copies only a few arrays, and an id means the same in the
// copy as in the original.
//
// The editing functions here keep the order of nodes and the lists of uses consistent, but do not protect the program's
// meaning. Passes edit through `Rewriter`, which does protect it.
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

/// A tensor program. The graph owns its nodes and values, and `Node` and `Value` are read-only handles on them.
///
/// A node is added in two steps: `create` makes the node, and `insert` places it in the graph's order. `Builder` does
/// both steps at once.
///
/// An editing function that returns nothing refuses a bad request, such as a handle that is null or belongs to another
/// graph, or an erased value given as an operand. The function then changes nothing, and `status` reports the mistake.
class Graph {
 public:
  /// Makes an empty graph. `context` must outlive the graph. For a subgraph, pass the symbols of the graph that will
  /// own the subgraph.
  explicit Graph(const Context& context, std::shared_ptr<SymbolTable> symbols = std::make_shared<SymbolTable>());

  /// Copies a graph. The copy has the same ids, and shares the symbols, the subgraphs and the data of the weights.
  Graph(const Graph& other);
  /// Moves a graph. Handles on the source stay valid, and now belong to the new graph.
  Graph(Graph&&) noexcept;
  /// Replaces the contents with a copy of `other`. Handles on this graph stay valid, and each now refers to the node or
  /// value that has its id in `other`.
  Graph& operator=(const Graph& other);
  /// Moves a graph into this one. Handles on the source stay valid, but earlier handles on this graph become invalid.
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  /// Returns the context in which the graph's ops are defined.
  const Context& context() const;
  /// Returns the table that owns the symbols in the graph's sizes.
  const std::shared_ptr<SymbolTable>& symbols() const;

  ///@{
  /// Returns the annotations of the graph as a whole.
  Metadata& metadata();
  const Metadata& metadata() const;
  ///@}

  ///@{
  /// Returns the named files that are saved and loaded with the graph, such as sample inputs.
  std::map<std::string, Bytes>& attachments();
  const std::map<std::string, Bytes>& attachments() const;
  ///@}

  // Reading

  ///@{
  /// Returns the handle for an id, or a null handle for a null id. Any other id must exist in this graph.
  Node operator[](NodeId id) const;
  Value operator[](ValueId id) const;
  ///@}

  ///@{
  /// Whether the handle refers to a value or node of this graph, even an unplaced or erased one. False for a null
  /// handle, and for a handle on a copy of this graph.
  bool owns(Value value) const;
  bool owns(Node node) const;
  ///@}

  /// Returns the error of the first edit that was refused, among the edits that return nothing. `verify` reports that
  /// error too.
  Status status() const;

  /// Returns the number of placed nodes, not counting the nodes inside subgraphs.
  std::size_t node_count() const;
  /// Whether any placed node writes an operand. Takes constant time.
  bool has_writers() const;
  /// Whether the op of any placed node has `OpDef::rewritable_subgraphs`. Takes constant time.
  bool has_rewritable_subgraphs() const;

  /// Returns the first placed node, or null if there is none.
  Node first_node() const;
  /// Returns the last placed node, or null if there is none.
  Node last_node() const;
  /// Returns the placed nodes in order. The vector is a snapshot, so the graph may be edited in a loop over it.
  std::vector<Node> nodes() const;

  /// Returns the inputs of every kind, in the order in which they were added. Erased inputs are left out.
  Values inputs() const;

  /// Returns the number of outputs of every kind.
  std::size_t output_count() const;
  /// Returns the output at `index`, or an output whose value is none if the index is out of range.
  Output output(std::size_t index) const;
  /// Returns the outputs of every kind, in order.
  std::vector<Output> outputs() const;

  // Building

  /// Appends an input, and returns its value.
  ///
  /// Fails if `type` is malformed or has a symbol of another graph, if a user input has data, or if any other input is
  /// not a tensor. A tensor with data must have constant sizes and strides, and the data must cover its layout.
  Result<Value> add_input(std::string name, Type type, Input input = {});

  /// Appends an output.
  ///
  /// Fails if the output is a list or a subgraph, or if it names a value that is erased or belongs to another graph. A
  /// mutation must copy a tensor into a tensor input of the same shape, and no other output may have a target.
  Status add_output(Output output);

  /// Makes a node that calls `op`, and infers its results. The node is not yet placed.
  ///
  /// `declared`, if not null, holds the result types that a file or a host states. The declared types are checked
  /// against the inferred types, and settle what inference leaves open. If only the strides disagree, the declared
  /// strides are used, and the node's layout use becomes at least `LayoutUse::opaque`.
  ///
  /// Fails if the arguments do not fit the op's parameters, if an operand is erased or belongs to another graph, if
  /// inference fails, or if a declared type conflicts with the inferred type.
  Result<Node> create(const OpDef& op, CallArgs given, const std::vector<Type>* declared = nullptr);

  /// Makes a node that calls an unknown op, which is an op for which weft has no definition. The node is not yet
  /// placed. `results` gives the types of the results, and `effects` says what else the call may do.
  ///
  /// The node's operands must keep their layouts. An ordered call that neither takes nor returns a tensor is assumed to
  /// change global state, and becomes a barrier (see `OpDef::barrier`).
  ///
  /// Fails if an operand is erased or belongs to another graph, or if a result type is malformed or has a symbol of
  /// another graph.
  Result<Node> create_unknown(const std::string& name, CallArgs given, const std::vector<Type>& results,
                              const UnknownEffects& effects = {});

  /// Places `node` before `next`, or last if `next` is null. `node` must be unplaced, and `next` must be placed. A node
  /// counts as a user of its operands only while it is placed.
  void insert(Node node, Node next = {});

  /// The sizes of the graph's arrays at one time, to which `rollback` can return.
  struct Checkpoint {
    std::size_t nodes;   ///< The number of node ids.
    std::size_t values;  ///< The number of value ids.
    std::size_t uses;    ///< The number of records of uses.
    std::size_t inputs;  ///< The number of inputs, erased inputs included.
  };
  /// Returns a checkpoint for `rollback`.
  Checkpoint checkpoint() const;
  /// Discards the nodes and inputs that were made since `mark` was taken, and so invalidates their handles. None of
  /// those nodes may have been placed, and no output may have been added since. Other edits are not undone.
  void rollback(const Checkpoint& mark);

  // Annotating

  /// Sets the value's suggested name, which need not be unique.
  void set_name(Value value, std::string name);
  /// Gives `to` the name of `from`.
  void copy_name(Value from, Value to);

  ///@{
  /// Sets a tag: a number by which a host finds its own object for a value or node. The tag 0 means no tag. A rewrite
  /// passes a tag on to the replacement, unless the replacement already has a tag.
  void set_tag(Value value, std::uint64_t tag);
  void set_tag(Node node, std::uint64_t tag);
  ///@}

  /// Replaces the node's annotations.
  void set_metadata(Node node, Metadata metadata);
  /// Replaces the annotations of `input`, which must be a graph input.
  void set_metadata(Value input, Metadata metadata);

  ///@{
  /// Sets the source location of each given node.
  void set_location(std::span<const Node> nodes, Location location);
  void set_location(Node node, Location location) { set_location({&node, 1}, std::move(location)); }
  ///@}

  // Editing

  /// Replaces the data of a weight or constant. Tied weights stay tied only if each is given the same bytes. Fails if
  /// `input` is not an input of this graph, or if `add_input` would reject the data.
  Status set_data(Value input, Bytes data);

  /// Changes the type of one value, without inferring the types of its users again. `type` must have no symbol of
  /// another graph.
  void set_type(Value value, Type type);

  /// Makes every placed node and every output that uses `from` use `to` instead. The caller must ensure that `to` has a
  /// suitable type and is defined before those uses.
  void replace_uses(Value from, Value to);

  /// Replaces the operand at `index` of a placed node, without inferring the node's results again.
  void set_operand(Node node, std::size_t index, Value value);

  /// Replaces the value of the output at `index`. That output must hold a value, and not a literal or none.
  void set_output(std::size_t index, Value value);

  /// Replaces the argument for the parameter at `param_index`. Neither the old nor the new argument may hold a value,
  /// and the change must not affect what inference says of the results. These conditions are not checked.
  void set_attribute(Node node, std::size_t param_index, Arg attribute);

  /// Makes a pointwise node call `twin`, which is the in-place or functional twin of its op. The twin's result must
  /// have the type that the node's result has.
  void swap_twin(Node node, const OpDef& twin);

  /// Removes a placed node, whose results must have no uses. The node's handle can still be read.
  void erase(Node node);

  /// Removes an input, which must have no uses, and releases its data.
  void erase_input(Value input);

  /// Removes each output whose entry in `erased` is true. `erased` must have an entry for every output. The remaining
  /// outputs keep their order and are renumbered.
  void erase_outputs(const std::vector<bool>& erased);

  /// Puts the nodes in the given order, which must hold every placed node exactly once. The caller must ensure that the
  /// nodes can run in that order.
  void reorder(std::span<const Node> order);

 private:
  friend struct detail::GraphData;

  void refuse(std::string_view edit, const Error& error);

  template <class... Handles>
  bool accepts(std::string_view edit, Handles... handles);

  bool accepts_operand(std::string_view edit, Value value);
  Status check_operand(Value value) const;
  Status check_output(const Output& output) const;
  Status check_call(const CallArgs& given, const std::vector<Type>* declared) const;
  Node store(const OpDef& op, std::vector<Arg> args, Inferred inferred);

  std::unique_ptr<detail::GraphData> data_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/graph_impl.hpp"
#endif
