// The arrays behind a graph, and its two intrusive lists: the order of nodes and the uses of each value.
#pragma once

#include <string>

#include "weft/ir/op.hpp"
#include "weft/support/bytes.hpp"

namespace weft::inline v1 {

class Context;

enum class InputKind {
  user,       ///< Given with each call.
  parameter,  ///< This and the next two are weights: named, and replaceable unless the graph is frozen.
  buffer,
  attribute,  ///< A tensor that a module holds outside its state.
  constant,   ///< Never replaced, so always open to folding.
};

struct Input {
  InputKind kind = InputKind::user;
  /// The qualified name of a weight or constant, such as "layers.0.bias".
  std::string target{};
  /// The whole storage, to which the tensor's layout applies. A tensor with data and no layout is taken as row-major.
  /// Inputs with the same bytes are tied.
  /// A user input has no data, and any other may have none.
  Bytes data{};
  bool requires_grad = false;
  /// Whether a buffer is part of the module's state.
  bool persistent = true;
  Metadata metadata{};
};

enum class OutputKind {
  user,      ///< Returned to the caller.
  mutation,  ///< Copied into the input `target` when the call ends. If the value is returned too, the caller gets that
             ///< input.
  kept,      ///< Never seen by the caller, but named from outside the graph, so it must go on existing.
};

struct Output {
  /// A value, a literal or none.
  Arg value{};
  OutputKind kind = OutputKind::user;
  Value target{};
  Metadata metadata{};
};

}  // namespace weft::inline v1
