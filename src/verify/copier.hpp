// Builds a graph from some of the nodes of another, with new inputs standing in for what is left out.
#pragma once

#include <set>
#include <unordered_map>

#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

/// Whether the executor has all that the node needs, if only by lowering it.
bool can_run(Node node);

/// As any builder, it keeps its first error.
class Copier : public Builder {
 public:
  /// `target` has the symbols of the graph that is copied.
  explicit Copier(Graph& target) : Builder(target) {}

  /// What stands for each value in an argument.
  Arg operator[](Arg arg) const;
  void bind(Value value, Arg image) { images_[value.id().index] = std::move(image); }
  bool has(Value value) const { return images_.contains(value.id().index); }

  /// With its kind and data. A scalar gets a stand-in.
  void copy_input(Value input);
  /// A new user input of that type or, for a scalar, a size or a literal. A `compact` one has no gaps and no offset.
  Arg stand_in(Value value, bool compact = false);
  /// With `lowers`, an op that has no kernel is spelled in ATen if it can be.
  void copy_node(Node node, bool lowers = true);
  void copy_output(Output output);

 private:
  /// An input whose size is the symbol, through which the executor learns that.
  Value witness(const Symbol& symbol);
  void bind_symbols(const TensorMeta& meta);

  std::unordered_map<std::uint32_t, Arg> images_;
  std::set<const Symbol*> bound_;
  std::map<const Symbol*, Value> witnesses_;
};

/// An empty graph to copy nodes of `source` into.
inline Graph blank_like(const Graph& source) { return Graph(source.context(), source.symbols()); }

}  // namespace weft::inline v1::detail
