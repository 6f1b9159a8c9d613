#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/pass/observer.hpp"

namespace weft::inline v1 {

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
};

}  // namespace weft::inline v1
