// All that a caller can see of a graph over two calls, and how two such records differ.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "verify/samples.hpp"

namespace weft::inline v1::detail {

/// What counts in a comparison.
struct Focus {
  /// Only the outputs' values do, as for a region, whose surroundings are not there.
  bool values_only = false;
  /// The tensor inputs after these stand for results, which may be overwritten and returned.
  std::size_t own_inputs = SIZE_MAX;
  /// Names for the last tensor outputs, which stand for what an op is given.
  std::vector<std::string> added_outputs{};
  bool free_outputs = false;
  /// For each tensor output. An unspecified layout is none to keep.
  std::vector<bool> has_layout{};
  /// The weights that either graph writes.
  std::set<std::string> written{};
  /// Whose threads the kernels may use.
  Parallel* parallel = nullptr;
};

/// Two of them under one `Focus` have the same labels in the same order.
struct Observation {
  std::vector<std::pair<std::string, Tensor>> tensors;
  std::vector<std::pair<std::string, std::string>> facts;
};

/// Inputs are drawn for `original`, from which also comes a weight that `graph` has dropped.
Result<Observation> observe(const Graph& graph, const Graph& original, const Sampling& sampling, const Focus& focus);

struct Deviation {
  /// The largest between two elements, as a share of the tensor's scale. It is infinite where only one of them is
  /// finite.
  double relative = 0;
  /// That of the same two elements.
  double absolute = 0;
  std::string description{};
  /// How many elements are off by more than the tolerance.
  std::size_t outliers = 0;
};

/// A deviation in dtype or sizes is infinite.
Result<Deviation> deviation_of(const Tensor& got, const Tensor& wanted, double tolerance = 0);

}  // namespace weft::inline v1::detail
