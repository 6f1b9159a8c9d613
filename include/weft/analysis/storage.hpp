// Alias analysis: finds which values may share memory, and which nodes write that memory.
//
// The values of a graph are partitioned into alias classes. A view is in the class of its base, tied weights are in one
// class, and so are the operands and results of an unknown op. Values of different classes never share a byte. In the
// comments below, the storage of a value means the memory of its whole class.
//
// Within a class, each value has an origin: the graph input or node result of which the value is certainly a view, or
// else the value itself. Values with the same origin can be compared by their offsets. Values with different origins
// share no byte, unless one of the origins may itself be a view of another value.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/detail/analysis/ordered_nodes.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Returns whether the node is a barrier, across which no other node may move.
///
/// A node is a barrier if its op sets `OpDef::barrier`. By default, an unknown op that neither takes nor returns a
/// tensor is a barrier, since it may change global state such as the grad mode or the level of `vmap`.
inline bool is_barrier(Node node) { return node.op().barrier; }

/// The alias classes of one graph, and the nodes that write each class.
///
/// After an edit of the graph, the analysis must be updated with `add_input`, `add_node`, `remove_node` and
/// `add_replacement`. A `Rewriter` makes those calls for its own analysis.
class StorageAnalysis {
 public:
  /// Facts about an alias class. A flag is set if it holds for at least one value of the class.
  struct Facts {
    bool external = false;      ///< A value is a user input, a weight or a constant, and so outlives a call.
    bool returned = false;      ///< A value is a user output or a mutation output.
    bool written_back = false;  ///< A value is the target of a mutation output.
    bool addressed = false;     ///< A value is an operand of a node with `LayoutUse::addresses`.
    bool inexact = false;       ///< A value's offset may count from a different address than the other offsets.
    bool reshaped = false;      ///< An unknown op writes a value, and may change its sizes and strides like `t_`.
  };

  /// Analyses `graph`. Unless `inputs_may_overlap` is true, each user input is assumed to overlap no other input.
  explicit StorageAnalysis(const Graph& graph, bool inputs_may_overlap = false);

  /// Returns the representative of the value's alias class, which is the same for all values of the class.
  ValueId storage_of(ValueId value) const;

  /// Returns whether two values are in the same alias class. `overlap` gives a more precise answer.
  bool may_alias(Value a, Value b) const { return storage_of(a) == storage_of(b); }

  /// Returns the facts about the value's alias class.
  const Facts& facts(Value value) const { return entries_.get(storage_of(value)).facts; }

  /// Returns whether some value of the alias class may have PyTorch's conjugate or negative bit, or be a zero tensor. A
  /// copy of such a value would lose that property.
  bool may_be_lazy(Value value) const { return entries_.get(storage_of(value)).is_lazy; }

  /// Returns whether the value itself, and not just an alias of it, is an output of the given kind.
  bool is_output(Value value, OutputKind kind) const { return (entries_.get(value).output_kinds & bit_of(kind)) != 0; }

  /// Returns how many graph inputs of the value's alias class had a reader when they were added to the analysis.
  std::size_t read_input_count(Value value) const { return entries_.get(storage_of(value)).read_inputs; }

  /// Returns whether any node writes any value. The answer stays true after the last writer is removed.
  bool has_writers() const { return !writers_.empty(); }

  /// Returns the nodes that may write the value's storage, in graph order.
  ///
  /// The list is built on demand, so this function must not be called from several threads at once. An edit of the
  /// writers makes the next call rebuild the list, so between edits `first_writer` is far cheaper.
  const std::vector<Node>& writers(Value value) const { return writers_of(value).list(); }

  /// Returns whether a node may write the value's storage, or a mutation output is copied into that storage.
  bool is_written(Value value) const { return facts(value).written_back || !writers_of(value).empty(); }

  /// Returns the first node in the range [`from`, `until`) that may write the value's storage, or null if there is
  /// none.
  ///
  /// A null `from` or `until` stands for the end of the graph. The search takes logarithmic time.
  Node first_writer(Value value, Node from, Node until = {}) const { return writers_of(value).first(from, until); }

  /// Returns the first barrier in the range [`from`, `until`), or null if there is none.
  ///
  /// A null `from` or `until` stands for the end of the graph.
  Node first_barrier(Node from, Node until = {}) const { return barriers_.first(from, until); }

  /// Returns the value's origin: the value of which it is certainly a view, and from whose storage its offset counts. A
  /// value that is not certainly a view is its own origin.
  ValueId origin_of(ValueId value) const;

  /// Returns whether the value's origin is known to have memory of its own. That holds for a newly allocated tensor,
  /// and for a graph input that shares no memory with another origin.
  bool is_located(Value value) const { return entries_.get(origin_of(value)).placement == Placement::separate; }

  /// Returns whether two tensors have a byte in common, judged by the ranges of bytes that they span.
  Truth overlap(Value a, Value b) const;

  /// Returns whether two tensors are certainly the same elements of one storage, in the same order.
  bool coincide(Value a, Value b) const;

  // The next four functions update the analysis after an edit. Alias classes are never split, which is conservative.

  /// Records a new input of the graph.
  void add_input(Value input);

  /// Records the aliases and the writes of a node that has just been placed.
  void add_node(Node node);

  /// Forgets the writes of a node. Call this function before the node is erased.
  void remove_node(Node node);

  /// Records that the uses of `replaced` now use `replacement`, so that the views of `replaced` view `replacement`.
  void add_replacement(Value replaced, Value replacement);

 private:
  /// What is known about where the memory of an origin lies.
  enum class Placement : std::uint8_t {
    separate,  ///< The origin has memory of its own.
    unknown,   ///< The origin may lie anywhere in another origin of its class.
    mixed,     ///< As `unknown`, and some of its views now view another origin, so their offsets cannot be compared.
  };

  /// One value's entry in the union-find forest.
  struct Entry {
    ValueId parent{};  ///< Null for the representative of a class.

    // These fields describe a whole class, and are valid only in the entry of its representative.
    std::uint32_t read_inputs = 0;
    Id<detail::OrderedNodes> writers{};
    Facts facts{};
    bool is_lazy = false;
    std::uint8_t rank = 0;  ///< The height of the class's tree.

    // These fields describe the value itself.
    Placement placement = Placement::separate;
    std::uint8_t output_kinds = 0;  ///< One bit for each `OutputKind`.
    ValueId origin{};               ///< The next value on the way to the origin, or null for an origin.
  };

  static std::uint8_t bit_of(OutputKind kind) { return static_cast<std::uint8_t>(1 << static_cast<int>(kind)); }
  const detail::OrderedNodes& writers_of(Value value) const;
  Entry& class_of(ValueId value) { return entries_[storage_of(value)]; }
  void join(ValueId a, ValueId b, bool exact);
  void join_inputs(Values inputs);
  void tie(ValueId first, ValueId second, bool exact);
  void join_tied_weights(const Values& inputs);
  void join_aliases(Node node);
  void add_hidden_effects(Node node);
  void add_writes(Node node);

  SideTable<ValueId, Entry> entries_;
  std::vector<detail::OrderedNodes> writers_;
  detail::OrderedNodes barriers_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/storage_impl.hpp"
#endif
