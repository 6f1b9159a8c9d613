// Records all that a caller can see of a graph over two calls, and measures how far two recorded tensors differ.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "verify/samples.hpp"

namespace weft::inline v1::detail {

/// Says which properties of two graphs a comparison covers.
struct ComparisonScope {
  /// Whether only the outputs' values are compared. This suits a region, which runs without the graph around it.
  bool values_only = false;
  /// The number of tensor inputs that the model itself has. Any further inputs stand in for the results of ops that
  /// were cut out. A graph may overwrite and return those stand-ins, so they are not observed.
  std::size_t own_inputs = SIZE_MAX;
  /// The names of the last tensor outputs, which were added to expose the operands of ops that were cut out.
  std::vector<std::string> added_outputs{};
  /// Whether a rewrite may change the outputs' strides, and which outputs share memory with each other.
  bool free_outputs = false;
  /// For each tensor output, whether the original specifies its layout. An unspecified layout need not be kept.
  std::vector<bool> has_layout{};
  /// The names of the weights that either graph writes.
  std::set<std::string> written{};
  /// The threads that the kernels may use, or null to stay on the calling thread.
  Parallel* parallel = nullptr;
};

/// The record of two calls of a graph. Observations that are made with the same scope have the same labels in the same
/// order.
struct Observation {
  /// Labelled copies of outputs, inputs and weights, which are compared within a tolerance.
  std::vector<std::pair<std::string, Tensor>> tensors;
  /// Labelled statements about the outputs' strides and shared memory, which must match exactly.
  std::vector<std::pair<std::string, std::string>> facts;
};

/// Calls `graph` twice, on inputs that are drawn for `original`. If `graph` has dropped a weight that is to be
/// recorded, the weight's data in `original` is recorded instead.
Result<Observation> observe(const Graph& graph, const Graph& original, const Sampling& sampling,
                            const ComparisonScope& scope);

/// How far a tensor is from the expected tensor.
struct Deviation {
  /// The largest difference between corresponding elements, as a fraction of the tensor's scale. The difference is
  /// infinite where only one of the two elements is finite.
  double relative = 0;
  /// The absolute difference between the two elements that give `relative`.
  double absolute = 0;
  std::string description{};
  /// How many elements are off by more than the tolerance.
  std::size_t outliers = 0;
};

/// Compares `got` with `wanted`. A difference in dtype or sizes counts as an infinite deviation.
Result<Deviation> deviation_of(const Tensor& got, const Tensor& wanted, double tolerance = 0);

}  // namespace weft::inline v1::detail
