// The options of a pipeline. This header leaves out the machinery for writing passes, which is slow to compile.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/pass/evaluator.hpp"
#include "weft/pass/target.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1 {

class Observer;
class Parallel;

/// The values of one pass's options, by option name.
using OptionValues = std::map<std::string, Arg, std::less<>>;

/// Controls how a rewritten graph is compared with its original. See exec/verification.hpp.
struct VerifyOptions {
  /// The number of trials. Each trial draws new inputs and weights, and calls both graphs twice.
  int iterations = 1;
  /// The largest error allowed in an element, as a fraction of the scale of its tensor. 0 selects a tolerance by dtype,
  /// and also allows for models that amplify rounding errors.
  double precision = 0;
  /// The seed from which inputs and weights are drawn.
  std::uint64_t seed = 0;
  /// The threads that share the work, or null to do all work on the calling thread.
  Parallel* parallel = nullptr;
};

/// Controls how a pipeline runs. The objects to which the raw pointers point must outlive the run.
struct Options {
  /// What the rewrites must preserve, and what they may assume.
  Contract contract{};
  /// The back end that will run the rewritten graph. Null selects the standard target `torch-cpu`.
  std::shared_ptr<const Target> target{};
  /// The evaluator that folds constants. If null, arithmetic on constants stays in the graph for the host to fold.
  const Evaluator* evaluator = nullptr;
  /// The options of individual passes, by pass name.
  std::map<std::string, OptionValues, std::less<>> pass_options{};
  /// The observers that the pipeline calls, in this order, around each pass and each edit.
  std::vector<Observer*> observers{};
  /// Whether a standard pipeline makes the permute fusions for every target, not only for targets with fused ops.
  bool permute_fusion = false;
  /// The value of `cuda::GemmOptions::allow_tf32` for whoever runs the result on a GPU. No pass reads this field.
  bool allow_tf32 = false;
  /// The value of `cuda::GemmOptions::allow_cublas` for whoever runs the result on a GPU. No pass reads this field.
  bool allow_cublas = true;
  /// The pipeline stops after this many rewrites, so that a faulty rewrite can be found by bisection.
  std::size_t max_rewrites = SIZE_MAX;
  /// The options of verification, which only a verified run such as `run_verified` reads.
  VerifyOptions verify{};
  /// The fraction by which folding may increase the bytes of the graph's weights. A further 64 KiB is always allowed.
  /// If unset, the fraction is 1/16, or more if the options of `constant_fold` allow larger results than their defaults
  /// do. A negative value is an error.
  std::optional<double> max_weight_growth{};
  /// The sizes at which the graph will really run, the most common first. They replace a symbol's range and hint in
  /// estimates, and the graph stays correct at all other sizes. A key is a dimension of an input, such as `x[0]`, or
  /// the name of a symbol.
  std::map<std::string, std::vector<std::int64_t>, std::less<>> served_sizes{};
  /// The constants that whoever chooses `target` should pass to `standard_target`. No pass reads this field.
  CostConstants cost_model{};
  /// Whether to fill in `Report::left_apart`, which takes one more search of the graph.
  bool lists_parallel_work = false;
  /// Whether `optimize`, when it freezes a graph, records the recipe that `refreeze` needs. That takes about 3 µs for
  /// each node. A recipe that the graph already has is always kept up to date. No pass reads this field.
  bool keeps_recipe = false;
};

}  // namespace weft::inline v1
