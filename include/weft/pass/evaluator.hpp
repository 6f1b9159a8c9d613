#pragma once

#include <span>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Computes nodes on constants, so that passes can fold without knowing an executor.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// `operands` has the storage of each of the node's operands, but none for one of which only metadata is read.
  /// Returns new storage for each result, filled according to the result's layout, or row-major if it has none.
  virtual Result<std::vector<Bytes>> evaluate(Node node, std::span<const Bytes> operands) const = 0;
};

}  // namespace weft::inline v1
