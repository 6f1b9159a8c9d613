// The interface through which passes fold constants without depending on an executor.
#pragma once

#include <span>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Computes the results of nodes whose operands are constants. `reference_evaluator` returns weft's implementation.
class Evaluator {
 public:
  /// Allows an evaluator to be destroyed through this interface.
  virtual ~Evaluator() = default;

  /// Computes `node`, and returns new storage for each of its results. The storage is filled according to the result's
  /// layout, or in row-major order if the layout is unspecified.
  ///
  /// `operands` has the storage of each of the node's operands. The entry is null for an operand of which the node
  /// reads only the metadata.
  virtual Result<std::vector<Bytes>> evaluate(Node node, std::span<const Bytes> operands) const = 0;
};

}  // namespace weft::inline v1
