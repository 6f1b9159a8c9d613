// Fits the constants of a `CostModel` to a back end, by timing small graphs on that back end. docs/costs.md describes
// the method. The functions are compiled into `weft::weft`.
#pragma once

#include <string>
#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/pass/cost_model.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1 {

/// A fitted cost model, and how well it fits. The error of a probe is the larger of its two times divided by the
/// smaller, minus 1.
struct Calibration {
  /// One graph that was timed.
  struct Probe {
    std::string name;         ///< Says what the graph computes.
    double measured_ns = 0;   ///< The time on the back end.
    double estimated_ns = 0;  ///< The sum of `call_ns` and the costs of the graph's nodes under `model`.
  };

  CostModel model{};         ///< The fitted constants, for a `ModelledTarget`.
  double call_ns = 0;        ///< The overhead of running any graph, which belongs to no node.
  double typical_error = 0;  ///< The median of the probes' errors. Above 0.25, the model describes the back end poorly.
  double worst_error = 0;    ///< The largest of the probes' errors.
  /// The names of the constants that the times could not determine, and that have kept their starting values.
  std::vector<std::string> undetermined{};
  std::vector<Probe> probes{};         ///< The graphs that were timed.
  std::vector<std::string> refused{};  ///< For each graph that the back end refused, its name and the reason.
};

/// Calls `time` on each of about 80 probes, and fits the overheads, rates and speeds of `start` to the times. The other
/// fields describe the back end, and stay as they are: the flags, `threads`, `cache_bytes`, `mapped_bytes` and
/// `uncertainty`. The probes depend only on those fields, and are larger for a larger cache.
///
/// A probe is a graph of standard ops from `context`, with static sizes, one output, and constants for its weights.
/// `time` returns the nanoseconds that one run of the probe takes after a warm-up, with inputs such as those of
/// `random_inputs`. weft's passes must not be applied to the probe. If the back end cannot run the probe, `time`
/// returns an error of the kind `unsupported`, and the probe is left out.
///
/// Fails if `time` returns any other error or a time that is not positive, or if it refuses every probe.
Result<Calibration> calibrate(const Context& context, const CostModel& start,
                              FunctionRef<Result<double>(const Graph& probe)> time);

/// Returns a config whose key `cost_model` has the fitted model, except for its infinite fields, which JSON cannot
/// hold.
std::string config_json(const Calibration& calibration);

/// Returns a report for a person: each probe's times, the errors, and what was refused or not determined.
std::string to_string(const Calibration& calibration);

}  // namespace weft::inline v1
