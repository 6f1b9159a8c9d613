// The seeded inputs and weights on which graphs are compared.
#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "weft/exec/executor.hpp"

namespace weft::inline v1::detail {

/// How one iteration draws its inputs and weights. The default sizes and integers reveal the most. A trial falls back
/// on the hints and on narrower integer ranges if a graph rejects its inputs.
struct Sampling {
  std::uint64_t seed = 0;
  /// How the second call chooses symbolic sizes. The first call always uses the hints.
  enum class Sizes { near_hints, least, hints } later_sizes = Sizes::near_hints;
  /// The ranges from which integers may be drawn, including both ends. A range that has negative numbers is scaled by
  /// the square of the call's magnitude.
  static constexpr std::array<std::pair<int, int>, 5> integer_ranges = {{{-9, 9}, {0, 7}, {0, 1}, {1, 1}, {0, 0}}};
  std::pair<int, int> integers = integer_ranges[0];
  bool only_positive = false;
  /// The largest magnitude of a float in the second call. In the first call the largest magnitude is 1.
  double later_magnitude = 1;
  /// Whether the second call passes the same tensor for all inputs of one type.
  bool overlaps = false;
  /// Whether the weights get new values, as a caller may give them unless the graph is frozen.
  bool replaces_weights = false;
  /// The largest relative perturbation that is applied to each float. The perturbations are drawn from `jitter_seed`.
  double jitter = 0;
  std::uint64_t jitter_seed = 0;
};

/// Draws a tensor for each of the graph's `tensor_inputs`, for the first or the second call.
Result<std::vector<Tensor>> sample_inputs(const Graph& graph, const Sampling& sampling, bool is_later_call);

/// Draws the weights of graphs. Weights with the same name get the same values in every graph, and tied weights stay
/// tied.
class WeightSampler {
 public:
  WeightSampler(const Sampling& sampling, Parallel* parallel) : sampling_(sampling), parallel_(parallel) {}

  Result<Graph> with_weights(Graph graph);

 private:
  Result<Bytes> data_for(Value weight);

  Sampling sampling_;
  Parallel* parallel_;
  /// The new data, by the address and size of the old storage and by whether its values are replaced.
  std::map<std::tuple<const std::byte*, std::size_t, bool>, Bytes> drawn_;
};

}  // namespace weft::inline v1::detail
