// Builds a graph from some of the nodes of another, with new inputs standing in for what is left out.
#pragma once

#include <set>
#include <unordered_map>

#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

/// Whether the executor can run the node, either directly or as its decomposition.
bool can_run(Node node);

/// A builder that copies nodes, and maps each value of the source graph to its copy. Like any builder, it keeps its
/// first error.
class Copier : public Builder {
 public:
  /// `target` must have the same symbols as the source graph.
  explicit Copier(Graph& target) : Builder(target) {}

  /// Returns `arg` with each value replaced by what the value is mapped to, or by `None` if the value is not mapped.
  Arg operator[](Arg arg) const;
  /// Maps a value of the source graph to `copy`.
  void bind(Value value, Arg copy) { copies_[value.id().index] = std::move(copy); }
  bool has(Value value) const { return copies_.contains(value.id().index); }

  /// Copies a tensor input with its kind and data, and maps the input to the copy. A scalar input gets a stand-in.
  void copy_input(Value input);
  /// Returns a stand-in for `value`, without mapping `value` to it. A tensor gets a new user input of the same type,
  /// which has no gaps and no offset if `compact` is set. A scalar gets a symbolic size or a literal.
  Arg stand_in(Value value, bool compact = false);
  /// Copies the node and maps its results.
  void copy_node(Node node);
  void copy_output(Output output);

 private:
  /// Returns an extra input whose length is `symbol`, from which the executor learns the symbol's value.
  Value size_input(const Symbol& symbol);
  /// Makes sure that the executor can learn every symbol in the sizes of a new input, if necessary from a `size_input`.
  void bind_symbols(const TensorMeta& meta);

  std::unordered_map<std::uint32_t, Arg> copies_;
  std::set<const Symbol*> bound_;
  std::map<const Symbol*, Value> size_inputs_;
};

/// Returns an empty graph into which nodes of `source` can be copied.
inline Graph blank_like(const Graph& source) { return Graph(source.context(), source.symbols()); }

}  // namespace weft::inline v1::detail
