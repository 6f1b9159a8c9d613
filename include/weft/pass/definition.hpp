// A pass, its options, and the registry that finds it by name.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/pass/pipeline_options.hpp"
#include "weft/rewrite/groups.hpp"

namespace weft::inline v1 {

enum class Stage { pre_grad, post_grad, freezing };

constexpr std::string_view to_string(Stage stage) {
  return stage == Stage::pre_grad ? "pre-grad" : stage == Stage::post_grad ? "post-grad" : "freezing";
}

struct OptionDef {
  std::string name;
  /// A bool, an integer, a float or a string. Any value that is given must be of the same kind.
  Arg fallback = 0;
  std::string description{};
  /// For a number.
  double min = 0;
};

/// What a pass is given for one graph or subgraph.
struct PassContext {
  /// The bytes that all weights and constants may take together, after folding.
  struct WeightLimit {
    double bytes = std::numeric_limits<double>::infinity();  ///< The limit itself.
    bool is_default = true;                                  ///< Whether `Options::max_weight_growth` was left unset.
  };

  /// The only way to edit the graph.
  Rewriter& rewriter;
  /// Has every option of the pass.
  const OptionValues& options;
  /// Null if there is none.
  const Evaluator* evaluator;
  /// Whether the target's costs decide each rewrite.
  bool uses_cost_model;
  detail::FusionPlan* advice = nullptr;
  /// See `Options::permute_fusion`.
  bool permute_fusion = false;
  /// A pipeline always gives one.
  const Target* target = nullptr;
  WeightLimit weight_limit{};

  /// `T` is bool, int64_t, double or std::string, as the option is declared. For any other option it gives `T{}`.
  template <class T>
  T option(std::string_view name) const {
    const auto found = options.find(name);
    return found == options.end() ? T{} : found->second.value_or(T{});
  }
};

struct Pass {
  std::string name;
  Stage stage = Stage::pre_grad;
  std::string description{};
  /// An error stops the pipeline. A rewrite that cannot be made is no error, but declined.
  std::function<Status(PassContext&)> run{};
  std::vector<OptionDef> options{};
  /// Whether it keeps gradients, and so may run in training.
  bool autograd_safe = true;
  /// Whether its rewrites can make a model slower, so that a standard pipeline asks the cost model.
  bool may_not_pay = false;
  /// Whether it sees `f(x).relu_()` as `f(x).relu()` wherever nothing else reads `f(x)`.
  bool hides_private_writes = false;
  /// `fusion_pass` sets this, so that a pipeline can plan its fusions together.
  std::function<std::optional<detail::FusionRequest>(const PassContext&)> request{};
  /// A pipeline of only such passes runs again until it changes nothing.
  bool repeatable = false;
  /// Whether it cancels the `stack` that begins a fusion against the `unbind` that ends an earlier one, as `split_cat`
  /// does. The fusions before such a pass are priced as chains.
  bool cancels_joins = false;
};

/// Get a context's with `context.registry<PassRegistry>()`.
class PassRegistry {
 public:
  static constexpr std::string_view registry_name = "weft.passes";

  Status add(Pass pass);

  Result<Pass> find(std::string_view name) const;

  /// In the order in which they were added.
  const std::vector<Pass>& passes() const { return passes_; }

 private:
  std::vector<Pass> passes_;
};

/// The pass's defaults, overridden by `given`, all of which it must declare.
Result<OptionValues> resolve_options(const Pass& pass, const OptionValues& given);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/definition_impl.hpp"
#endif
