// The options of a pipeline, without the machinery for writing passes, which is slow to compile.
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

using OptionValues = std::map<std::string, Arg, std::less<>>;

/// How a graph is compared with its original. See exec/verification.hpp.
struct VerifyOptions {
  /// Each draws new inputs and weights, and calls both graphs twice.
  int iterations = 1;
  /// How far an element may be off, as a share of its tensor's scale. 0 chooses by dtype, and allows for
  /// models that amplify rounding.
  double precision = 0;
  std::uint64_t seed = 0;
  /// Null keeps the work on the calling thread.
  Parallel* parallel = nullptr;
};

/// How a pipeline runs. What the pointers point to must outlive the run.
struct Options {
  Contract contract{};
  /// Null means `torch-cpu`.
  std::shared_ptr<const Target> target{};
  /// Without one, arithmetic on constants stays in the graph, for the host's own folder.
  const Evaluator* evaluator = nullptr;
  /// By pass name.
  std::map<std::string, OptionValues, std::less<>> pass_options{};
  std::vector<Observer*> observers{};
  /// A standard pipeline makes the permute fusions for any target, not only for those with fused ops.
  bool permute_fusion = false;
  /// For whoever runs the result on a GPU. No pass reads them.
  bool allow_tf32 = false, allow_cublas = true;
  /// The pipeline stops after this many rewrites, which serves to find a bad one by bisection.
  std::size_t max_rewrites = SIZE_MAX;
  /// Only a verified run reads them.
  VerifyOptions verify{};
  /// Folding may add this share to the bytes of the graph's weights, and 64 KiB besides. None means a sixteenth, or
  /// more if the options of `constant_fold` allow larger results than usual.
  std::optional<double> max_weight_growth{};
};

}  // namespace weft::inline v1
