// `Value` and `Node` are read-only handles: a graph and an id. They stay valid while the graph lives, even if it
// moves. Include weft/ir/graph.hpp to use their members.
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

using NodeId = Id<Node>;
using ValueId = Id<Value>;
using Values = std::vector<Value>;

/// Open annotations, which change nothing that a graph computes.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// A line of the user's program, and the module that ran it.
struct Source {
  std::string file{};
  std::int64_t line = 0;
  std::string module{};

  bool operator==(const Source&) const = default;
};

/// Where a node came from. A fused node has the sources of the nodes that it replaced.
using Location = std::vector<Source>;

/// What a node does with one operand.
enum class Access : std::uint8_t {
  metadata,  ///< Reads sizes, strides or dtype, but no element.
  read,
  write,  ///< Writes, and may read.
};

/// How a result's storage relates to the operands'.
enum class Aliasing : std::uint8_t {
  fresh,       ///< It has a storage of its own.
  view,        ///< It shares that of `Value::base`.
  maybe_view,  ///< It may share that of `Value::base`, depending on strides that are not known.
  anything,    ///< It may share that of any operand, or of another result.
};

/// How much a node's behaviour depends on the layouts of its operands.
enum class LayoutUse : std::uint8_t {
  none,       ///< Any strides give the same results.
  inferred,   ///< Inference says what follows from a change.
  opaque,     ///< Nothing says what would follow, so the layouts must stay.
  addresses,  ///< It indexes the storage itself, as `as_strided` does.
};

/// What a node does besides computing its results.
struct Effects {
  bool writes = false;   ///< Some operand has `Access::write`.
  bool ordered = false;  ///< It is random, collective, an assertion or unknown: it stays in order among such nodes.

  bool any() const { return writes || ordered; }
  bool operator==(const Effects&) const = default;
};

class Value {
 public:
  Value() = default;
  Value(const detail::GraphData* graph, ValueId id) : graph_(id ? graph : nullptr), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  operator ValueId() const { return id_; }
  ValueId id() const { return id_; }
  bool operator==(const Value&) const = default;

  /// A null value reads as a tensor of rank 0, so that code may run on past a builder's error.
  const Type& type() const;
  bool is_tensor() const { return type().tensor() != nullptr; }

  /// These five treat a value that is null, or no tensor, as a tensor of rank 0.
  const TensorMeta& meta() const;
  DType dtype() const { return meta().dtype; }
  std::int64_t rank() const { return meta().rank(); }
  const Sizes& sizes() const { return meta().sizes; }
  Size size(std::int64_t dim) const { return meta().size(dim); }

  /// A wish, not an identity: it may be empty or shared.
  const std::string& name() const;
  std::uint64_t tag() const;

  /// Null for a graph input.
  Node producer() const;
  /// Null for a node's result.
  const Input* input() const;

  /// False until the producer is placed, and once the producer or the input is erased.
  bool is_defined() const;

  Aliasing aliasing() const;
  /// The operand that this value is, or may be, a view of; else null.
  Value base() const;

  /// A snapshot, in no promised order. Takes time in proportion to their number.
  std::vector<Use> uses() const;
  /// The same without a snapshot, so `visit` must not edit the graph.
  template <class F>
  void for_each_use(const F& visit) const {
    visit_uses([&](const Use& use) { visit(use); });
  }
  std::size_t use_count() const;
  /// The uses that are more than a look at metadata.
  std::size_t data_use_count() const;

 private:
  friend class Graph;
  const detail::ValueData& data() const;
  void visit_uses(FunctionRef<void(const Use&)> visit) const;
  const detail::GraphData* graph_ = nullptr;
  ValueId id_;
};

/// A null node, such as a builder returns after an error, reads as a call of an unknown op without operands or results.
/// An operand or a result that a node does not have is a null value.
class Node {
 public:
  Node() = default;
  Node(const detail::GraphData* graph, NodeId id) : graph_(id ? graph : nullptr), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  operator NodeId() const { return id_; }
  NodeId id() const { return id_; }
  bool operator==(const Node&) const = default;

  const Context& context() const;
  const OpDef& op() const;
  /// False for a null node, so that `value.producer().is(...)` is always safe.
  bool is(std::string_view op_name) const;
  /// Whether the node's op has this role. Unlike a test of the name, it also finds a host's ops.
  bool has_role(OpRole role) const;

  /// One argument for each of the op's parameters: defaults are filled in, and dimensions are not negative.
  std::vector<Arg> args() const;
  /// None if the op has no such parameter.
  Arg arg(std::string_view name) const;
  /// The value that is passed as `name`; null if that argument is anything else.
  Value operand(std::string_view name) const;

  /// The values among the arguments, with lists flattened.
  Values operands() const;
  std::size_t operand_count() const;
  Value operand(std::size_t index) const;
  Access access(std::size_t index) const;

  Values results() const;
  std::size_t result_count() const;
  /// The results that have a `data_use_count`.
  std::size_t read_result_count() const;
  Value result(std::size_t index = 0) const;

  Effects effects() const;
  LayoutUse layout_use() const;
  const Location& location() const;
  const Metadata& metadata() const;
  std::uint64_t tag() const;

  /// False before the node is inserted and after it is erased.
  bool is_placed() const;
  Node next() const;
  Node previous() const;
  /// Compares two placed nodes in constant time.
  bool is_before(Node other) const;

 private:
  friend class Graph;
  const detail::NodeData& data() const;

  const detail::GraphData* graph_ = nullptr;
  NodeId id_;
};

struct Use {
  /// Null where the graph returns the value.
  Node user;
  /// Among the user's operands, or the graph's outputs.
  std::size_t index = 0;
  Access access = Access::read;
};

}  // namespace weft::inline v1
