// `Value` and `Node` are read-only handles, each of which consists of a graph and an id. A handle stays valid while its
// graph lives, even if the graph is moved. Include weft/ir/graph.hpp to use the members of a handle.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/type.hpp"
#include "weft/support/id.hpp"

namespace weft::inline v1 {

class Arg;
class Context;
class Graph;
class Node;
class Value;
struct Input;
struct OpDef;
struct Use;
enum class OpRole : std::uint8_t;

/// Identifies a node in a graph and in the copies of that graph.
using NodeId = Id<Node>;
/// Identifies a value in a graph and in the copies of that graph.
using ValueId = Id<Value>;
/// A list of values.
using Values = std::vector<Value>;

/// Annotations with arbitrary keys, which change nothing that a graph computes.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// A line of the user's program, and the module that ran it.
struct Source {
  std::string file{};     ///< The path of the source file, or empty if unknown.
  std::int64_t line = 0;  ///< The number of the line in `file`.
  std::string module{};   ///< The qualified name of the module, such as "layers.0". May be empty.

  /// Compares all fields.
  bool operator==(const Source&) const = default;
};

/// Where a node came from. A fused node has the sources of the nodes that it replaced.
using Location = std::vector<Source>;

/// What a node does with one operand.
enum class Access : std::uint8_t {
  metadata,  ///< The node reads the sizes, strides or dtype, but no element.
  read,      ///< The node reads the elements.
  write,     ///< The node writes the elements, and may also read them.
};

/// Says whether a result shares storage with the operands of its node.
enum class Aliasing : std::uint8_t {
  fresh,       ///< The result has a storage of its own.
  view,        ///< The result shares the storage of `Value::base`.
  maybe_view,  ///< The result may share the storage of `Value::base`, depending on strides that are not known.
  anything,    ///< The result may share the storage of any operand, or of another result.
};

/// How much a node's behaviour depends on the layouts of its operands, from least to most.
enum class LayoutUse : std::uint8_t {
  none,       ///< The results are the same whatever strides the operands have.
  inferred,   ///< The op's inference says how the results change when an operand's layout changes.
  opaque,     ///< The effect of changing an operand's layout is not known, so the layouts must not change.
  addresses,  ///< The node indexes an operand's storage directly, as `as_strided` does.
};

/// What a node does besides computing its results.
struct Effects {
  /// Whether some operand has `Access::write`.
  bool writes = false;
  /// Whether the node must keep its order among the other ordered nodes. Random ops, collectives, assertions and, by
  /// default, unknown ops are ordered.
  bool ordered = false;

  /// Whether the node has either effect.
  bool any() const { return writes || ordered; }
  /// Compares all fields.
  bool operator==(const Effects&) const = default;
};

/// A handle on a graph input or on a result of a node.
///
/// A null value, such as a builder returns after an error, can be read safely, so code need not stop at the error. A
/// null value reads as a tensor of rank 0 that has no name, producer or uses.
class Value {
 public:
  /// Makes a null value.
  Value() = default;
  /// For weft's own use. A host gets the value for an id with `graph[id]`.
  Value(const detail::GraphData* graph, ValueId id) : graph_(id ? graph : nullptr), id_(id) {}

  /// Whether the value is not null.
  explicit operator bool() const { return graph_ != nullptr; }
  /// Converts to the value's id, so that a value can index a `SideTable`.
  operator ValueId() const { return id_; }
  /// Returns the value's id, which is null for a null value.
  ValueId id() const { return id_; }
  /// Whether both handles have the same graph and the same id.
  bool operator==(const Value&) const = default;

  /// Returns the value's type.
  const Type& type() const;
  /// Whether the type is a tensor type. This is true for a null value too.
  bool is_tensor() const { return type().tensor() != nullptr; }

  /// Returns the tensor's metadata. A value that is null or is not a tensor has the metadata of a tensor of rank 0.
  const TensorMeta& meta() const;
  /// Returns the dtype of `meta()`.
  DType dtype() const { return meta().dtype; }
  /// Returns the rank of `meta()`.
  std::int64_t rank() const { return meta().rank(); }
  /// Returns the sizes of `meta()`.
  const Sizes& sizes() const { return meta().sizes; }
  /// Returns one size of `meta()`, which is unknown if `dim` is out of range. A negative `dim` counts from the end.
  Size size(std::int64_t dim) const { return meta().size(dim); }

  /// Returns the value's suggested name, which may be empty or repeated.
  const std::string& name() const;
  /// Returns the number that was given to `Graph::set_tag`, or 0 if the value has no tag.
  std::uint64_t tag() const;

  /// Returns the node of which this value is a result, or null for a graph input.
  Node producer() const;
  /// Returns the description of a graph input, or null for a node's result.
  const Input* input() const;

  /// Whether the value is a result of a placed node, or an input that has not been erased.
  bool is_defined() const;

  /// Says whether the value shares storage with its producer's operands. A graph input is `Aliasing::fresh`.
  Aliasing aliasing() const;
  /// Returns the producer's operand of which this value is, or may be, a view. Returns null unless `aliasing()` is
  /// `Aliasing::view` or `Aliasing::maybe_view`.
  Value base() const;

  /// Returns a snapshot of the value's uses by placed nodes and by graph outputs, in no promised order. Takes time in
  /// proportion to the number of uses.
  std::vector<Use> uses() const;
  /// Calls `visit` with each `Use` of the value. No snapshot is taken, so `visit` must not edit the graph.
  template <class F>
  void for_each_use(const F& visit) const {
    visit_uses([&](const Use& use) { visit(use); });
  }
  /// Returns the number of uses, in constant time. A node that takes the value twice counts twice.
  std::size_t use_count() const;
  /// Returns the number of uses that read or write the elements, which leaves out those with `Access::metadata`.
  std::size_t data_use_count() const;

 private:
  friend class Graph;

  const detail::ValueData& data() const;
  void visit_uses(FunctionRef<void(const Use&)> visit) const;

  const detail::GraphData* graph_ = nullptr;
  ValueId id_;
};

/// A handle on one call of an op in a graph.
///
/// A null node, such as a builder returns after an error, reads as a call of an unknown op without operands or results.
class Node {
 public:
  /// Makes a null node.
  Node() = default;
  /// For weft's own use. A host gets the node for an id with `graph[id]`.
  Node(const detail::GraphData* graph, NodeId id) : graph_(id ? graph : nullptr), id_(id) {}

  /// Whether the node is not null.
  explicit operator bool() const { return graph_ != nullptr; }
  /// Converts to the node's id, so that a node can index a `SideTable`.
  operator NodeId() const { return id_; }
  /// Returns the node's id, which is null for a null node.
  NodeId id() const { return id_; }
  /// Whether both handles have the same graph and the same id.
  bool operator==(const Node&) const = default;

  /// Returns the context of the node's graph, or an empty context for a null node.
  const Context& context() const;
  /// Returns the op that the node calls.
  const OpDef& op() const;
  /// Whether the node calls the known op whose `OpDef::name` is `op_name`. False for an unknown op, whatever its name.
  /// Also false for a null node, so that `value.producer().is(...)` is always safe.
  bool is(std::string_view op_name) const;
  /// Whether the node's op has this role. Unlike a test of the name, a test of the role also finds a host's ops.
  bool has_role(OpRole role) const;

  /// Returns one argument for each of the op's parameters. The arguments are normalised: defaults are filled in, and
  /// dimensions are not negative.
  std::vector<Arg> args() const;
  /// Returns the argument for the parameter `name`, or none if the op has no such parameter.
  Arg arg(std::string_view name) const;
  /// Returns the value that is passed for the parameter `name`, or null if that argument is not a single value.
  Value operand(std::string_view name) const;

  /// Returns the operands, which are the values among the arguments, in order and with lists flattened.
  Values operands() const;
  /// Returns the number of operands.
  std::size_t operand_count() const;
  /// Returns the operand at `index` in `operands()`, or null if `index` is out of range.
  Value operand(std::size_t index) const;
  /// Says what the node does with the operand at `index`. Returns `Access::metadata` if `index` is out of range.
  Access access(std::size_t index) const;

  /// Returns the results in order. If the op returns a list or a tuple, each item is a result.
  Values results() const;
  /// Returns the number of results.
  std::size_t result_count() const;
  /// Returns the number of results whose `Value::data_use_count` is not 0.
  std::size_t read_result_count() const;
  /// Returns the result at `index`, or null if `index` is out of range.
  Value result(std::size_t index = 0) const;

  /// Says what the node does besides computing its results.
  Effects effects() const;
  /// Says how much this call depends on the layouts of its operands. The answer may differ from `OpDef::layout_use`.
  LayoutUse layout_use() const;
  /// Returns the lines of the user's program from which the node came. The list may be empty.
  const Location& location() const;
  /// Returns the node's annotations.
  const Metadata& metadata() const;
  /// Returns the number that was given to `Graph::set_tag`, or 0 if the node has no tag.
  std::uint64_t tag() const;

  /// Whether the node is in the graph's order. False before the node is inserted and after it is erased.
  bool is_placed() const;
  /// Returns the node that follows this placed node, or null if this node is the last.
  Node next() const;
  /// Returns the node that precedes this placed node, or null if this node is the first.
  Node previous() const;
  /// Whether this node comes before `other`. Both nodes must be placed in the same graph. Takes constant time.
  bool is_before(Node other) const;

 private:
  friend class Graph;

  const detail::NodeData& data() const;

  const detail::GraphData* graph_ = nullptr;
  NodeId id_;
};

/// One use of a value, by a node or by a graph output.
struct Use {
  /// The node that takes the value as an operand, or null if a graph output uses the value.
  Node user;
  /// The index among the operands of `user`, or among the graph's outputs if `user` is null.
  std::size_t index = 0;
  /// What the use does with the value. An output reads its value, and a mutation output also writes its target.
  Access access = Access::read;
};

}  // namespace weft::inline v1
