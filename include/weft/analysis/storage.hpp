// Which values may share memory, and who writes it.
//
// Values fall into classes by union-find: a view joins its base, tied weights join each other, and an unknown op
// joins all that it touches. Two classes never share a byte. Each keeps its writers in graph order, so asking for
// the next write is a binary search however many there are.
//
// Within a class, a value has an origin: the input or result of which it surely is a view. Values of one origin compare
// by their offsets. Two origins share no byte either, unless one of them may itself be a view of something.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/detail/analysis/ordered_nodes.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Whether nothing may move across the node. That is so if its op says so, and for an unknown op without tensors, which
/// may change global state such as the grad mode or the level of `vmap`.
bool is_barrier(Node node);

class StorageAnalysis {
 public:
  /// What is true of some value of a class.
  struct Facts {
    bool external = false;      ///< It is an input, a weight or a constant, so it outlives a call.
    bool returned = false;      ///< It is an output.
    bool written_back = false;  ///< It is the target of a mutation output.
    bool addressed = false;     ///< It is given to an op with `LayoutUse::addresses`.
    bool inexact = false;       ///< Its offset does not count from the same place as the others'.
    bool reshaped = false;      ///< An unknown op writes it, and so may change its sizes and strides, as `t_` does.
  };

  /// Distinct user inputs are taken not to overlap, unless `inputs_may_overlap`.
  explicit StorageAnalysis(const Graph& graph, bool inputs_may_overlap = false);

  /// One value that stands for the whole class.
  ValueId storage_of(ValueId value) const;

  bool may_alias(Value a, Value b) const { return storage_of(a) == storage_of(b); }
  const Facts& facts(Value value) const;

  /// Whether some value of the class may have the conjugate or negative bit, or be a zero tensor. A copy has neither.
  bool may_be_lazy(Value value) const;
  /// Whether this very tensor is an output of that kind.
  bool is_output(Value value, OutputKind kind) const;

  /// How many inputs of the class were read by something when they were added.
  std::size_t read_input_count(Value value) const;

  /// Whether any node writes anything.
  bool has_writers() const { return !writers_.empty(); }
  /// The nodes that may write the value's storage, in order. The list is made on demand, so this is not for several
  /// threads at once, and between edits `first_writer` is far cheaper.
  const std::vector<Node>& writers(Value value) const;
  bool is_written(Value value) const;

  /// The first node that may write the value's storage, from `from` on and before `until`. Null `from` is the end
  /// of the graph, and so is null `until`.
  Node first_writer(Value value, Node from, Node until = {}) const;

  /// The same for barriers.
  Node first_barrier(Node from, Node until = {}) const;

  /// The value of which this one surely is a view, and from whose storage its offset counts; or itself.
  ValueId origin_of(ValueId value) const;

  /// Whether its origin is a new tensor, or an input that shares no memory with another origin.
  bool is_located(Value value) const;

  /// Whether two tensors have a byte in common, judged by the ranges that they span.
  Truth overlap(Value a, Value b) const;

  /// Whether two tensors surely are the same elements of one storage, in the same order.
  bool coincide(Value a, Value b) const;

  // Keeping up with edits. Classes only ever grow, which errs on the safe side.

  void add_input(Value input);

  /// For a node that has just been placed.
  void add_node(Node node);

  /// For a node that is about to be erased.
  void remove_node(Node node);

  /// The views of `replaced` now view `replacement`.
  void add_replacement(Value replaced, Value replacement);

 private:
  enum class Placement : std::uint8_t {
    own,
    vague,  ///< It may lie anywhere in another origin of its class.
    lost,   ///< And some of its views have moved to one.
  };

  /// The first six are of a class, and the others of one value.
  struct Class {
    ValueId parent{};
    std::uint32_t size = 1, read_inputs = 0;
    Id<detail::OrderedNodes> writers{};
    Facts facts{};
    bool is_lazy = false;
    Placement placement = Placement::own;
    std::uint8_t output_kinds = 0;
    ValueId origin{};
  };

  static bool is_complex(Value value);
  static bool may_reshape(Node node);
  static std::uint8_t bit_of(OutputKind kind);
  const detail::OrderedNodes& writers_of(Value value) const;
  Class& class_of(ValueId value);
  void join(ValueId a, ValueId b, bool exact);
  void join_inputs(Values inputs);
  void tie(ValueId first, ValueId second, bool exact);
  void join_tied_weights(const Values& inputs);
  void join_aliases(Node node);
  void add_hidden_effects(Node node);
  void add_writes(Node node);

  SideTable<ValueId, Class> classes_;
  std::vector<detail::OrderedNodes> writers_;
  detail::OrderedNodes barriers_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/storage_impl.hpp"
#endif
