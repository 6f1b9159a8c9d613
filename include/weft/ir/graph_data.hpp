// The descriptions of a graph's inputs and outputs.
#pragma once

#include <string>

#include "weft/ir/op.hpp"
#include "weft/support/bytes.hpp"

namespace weft::inline v1 {

class Context;

/// Says where the value of a graph input comes from.
///
/// Parameters, buffers and attributes are together called weights. A weight has a name, and the user may replace its
/// data unless the graph is frozen.
enum class InputKind {
  user,       ///< An argument that the caller gives with each call.
  parameter,  ///< A parameter of a module.
  buffer,     ///< A buffer of a module, such as a running mean.
  attribute,  ///< A tensor that a module holds outside its state.
  constant,   ///< A tensor that is never replaced, and so may be folded even if the graph is not frozen.
};

/// All that a graph records about an input, apart from the name and type of the input's value.
struct Input {
  /// Where the input's value comes from.
  InputKind kind = InputKind::user;
  /// The qualified name of a weight or constant, such as "layers.0.bias".
  std::string target{};
  /// The tensor's whole storage, into which its strides and offset index. A tensor that has data but no layout is taken
  /// to be row-major. Inputs whose data overlaps in memory are tied.
  ///
  /// A user input never has data, and for any other input the data is optional.
  Bytes data{};
  /// Whether autograd computes a gradient for the input.
  bool requires_grad = false;
  /// Whether a buffer is part of the module's state.
  bool persistent = true;
  /// The input's annotations.
  Metadata metadata{};
};

/// Says what happens to a graph output when a call ends.
enum class OutputKind {
  /// The output is returned to the caller.
  user,
  /// The output is a write-back: its value is copied into the input `Output::target` when the call ends. If the graph
  /// also returns that value, the caller gets the target input.
  mutation,
  /// The caller never sees the output, but something outside the graph refers to the value by name, as the preserved
  /// call signature of a submodule does. The value must therefore go on existing.
  kept,
};

/// One output of a graph.
struct Output {
  Arg value{};                         ///< A value, a literal or none.
  OutputKind kind = OutputKind::user;  ///< What happens to `value` when a call ends.
  Value target{};                      ///< The input that a mutation writes. Null for the other kinds.
  Metadata metadata{};                 ///< The output's annotations.
};

}  // namespace weft::inline v1
