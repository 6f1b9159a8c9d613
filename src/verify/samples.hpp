// The seeded inputs and weights on which graphs are compared.
#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "weft/exec/executor.hpp"

namespace weft::inline v1::detail {

/// How one iteration draws. The first choice of each kind tells the most, and the others are for graphs that refuse it.
struct Sampling {
  std::uint64_t seed = 0;
  /// The symbolic sizes of the second call. Those of the first are the hints.
  enum class Sizes { near_hints, least, hints } later_sizes = Sizes::near_hints;
  /// Both ends included. A range with negative numbers grows with the square of the magnitude.
  static constexpr std::array<std::pair<int, int>, 5> integer_ranges = {{{-9, 9}, {0, 7}, {0, 1}, {1, 1}, {0, 0}}};
  std::pair<int, int> integers = integer_ranges[0];
  bool only_positive = false;
  /// The largest magnitude in the second call. That in the first is 1.
  double later_magnitude = 1;
  /// In the second call, inputs of one type are one tensor.
  bool overlaps = false;
  /// Weights get other values, as they may unless the graph is frozen.
  bool replaces_weights = false;
  /// Every float is then off by up to this share, drawn from `jitter_seed`.
  double jitter = 0;
  std::uint64_t jitter_seed = 0;
};

/// A tensor for each of `tensor_inputs`, for the first or the second call.
Result<std::vector<Tensor>> sample_inputs(const Graph& graph, const Sampling& sampling, bool is_later_call);

/// Gives graphs their weights. One name gets the same values in each, and tied weights stay tied.
class WeightSampler {
 public:
  WeightSampler(const Sampling& sampling, Parallel* parallel) : sampling_(sampling), parallel_(parallel) {}

  Result<Graph> with_weights(Graph graph);

 private:
  Result<Bytes> data_for(Value weight);

  Sampling sampling_;
  Parallel* parallel_;
  /// By the old storage, and whether it is replaced.
  std::map<std::tuple<const std::byte*, std::size_t, bool>, Bytes> drawn_;
};

}  // namespace weft::inline v1::detail
