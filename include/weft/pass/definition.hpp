// Defines what a pass is, the options that a pass declares, and the registry that finds passes by name.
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

/// The part of a pipeline to which a pass belongs. The stages are named after Inductor's, and are listed in order.
enum class Stage {
  pre_grad,   ///< Corresponds to the passes that Inductor runs before autograd is traced.
  post_grad,  ///< Corresponds to the passes that Inductor runs after autograd is traced.
  freezing,   ///< Corresponds to the passes that Inductor runs once weights have become constants.
};

/// Returns "pre-grad", "post-grad" or "freezing".
constexpr std::string_view to_string(Stage stage) {
  return stage == Stage::pre_grad ? "pre-grad" : stage == Stage::post_grad ? "post-grad" : "freezing";
}

/// The declaration of one option of a pass.
struct OptionDef {
  /// The option's key in `OptionValues` and in a config file.
  std::string name;
  /// The default value: a bool, an integer, a float or a string. A value that the user gives must be of the same kind,
  /// except that an integer is accepted for a float.
  Arg fallback = 0;
  /// The help text for users.
  std::string description{};
  /// The smallest value that a numeric option accepts.
  double min = 0;
};

struct Pass;

/// Everything that a pass is given when it runs on one graph or subgraph.
struct PassContext {
  /// The most bytes that all weights and constants together may take after folding.
  struct WeightLimit {
    double bytes = std::numeric_limits<double>::infinity();  ///< The limit itself.
    bool is_default = true;                                  ///< Whether `Options::max_weight_growth` was left unset.
  };

  /// The rewriter of the graph, through which the pass must make all its edits.
  Rewriter& rewriter;
  /// A value for every option that the pass declares.
  const OptionValues& options;
  /// The evaluator that folds constants, or null if the pipeline was given none.
  const Evaluator* evaluator;
  /// Whether the target's cost estimates decide which of the pass's rewrites are made.
  bool uses_cost_model;
  /// For weft's own use: the running pass if the pipeline's sweep has already fused its groups, and otherwise null.
  const Pass* swept = nullptr;
  /// The value of `Options::permute_fusion`.
  bool permute_fusion = false;
  /// The back end that will run the graph. It is never null when a pipeline runs the pass.
  const Target* target = nullptr;
  /// The limit on the size of the graph's weights, which a pass that folds constants must respect.
  WeightLimit weight_limit{};

  /// Returns the value of an option. `T` is `bool`, `std::int64_t`, `double` or `std::string`, according to the
  /// option's declaration. Returns `T{}` if the pass declares no option of that name and type.
  template <class T>
  T option(std::string_view name) const {
    const auto found = options.find(name);
    return found == options.end() ? T{} : found->second.value_or(T{});
  }
};

/// A named transformation of a graph, with the properties that tell a pipeline how to run it. `rule_pass` and
/// `fusion_pass` make the common kinds.
struct Pass {
  /// The name by which users select and configure the pass.
  std::string name;
  /// The part of a pipeline to which the pass belongs.
  Stage stage = Stage::pre_grad;
  /// The help text for users.
  std::string description{};
  /// Runs the pass on one graph or subgraph. Returning an error stops the pipeline, so a rewrite that cannot be made
  /// should be declined instead.
  std::function<Status(PassContext&)> run{};
  /// The options that the pass accepts.
  std::vector<OptionDef> options{};
  /// Whether the pass preserves gradients. In training, a pipeline skips a pass that does not.
  bool autograd_safe = true;
  /// Whether the pass's rewrites can make a model slower. If so, a standard pipeline checks each against the cost
  /// model.
  bool may_not_pay = false;
  /// Whether in-place pointwise ops on temporaries are hidden from the pass, which then sees `f(x).relu_()` as
  /// `f(x).relu()` wherever nothing else reads `f(x)`.
  bool hides_private_writes = false;
  /// For weft's own use: returns the pass's fusion and its limits, so that a pipeline can plan all its fusions
  /// together. `fusion_pass` sets this field.
  std::function<std::optional<detail::FusionRequest>(const PassContext&)> request{};
  /// Whether the pass may be run repeatedly. A pipeline that has only repeatable passes runs again until a round
  /// changes nothing, for at most eight rounds.
  bool repeatable = false;
  /// For a pass that cancels joins against the splits before them, as `split_cat` does: its rule for one `cat` or
  /// `stack`. The fusions before this pass apply the rule to the joins of their results, and are priced with it.
  std::function<void(Node, Rewrite&)> cancel_join{};
  /// Whether a host's pass may have the same name, as it may for a pass that was added with
  /// `PassRegistry::add_fallback`. This pass then skips the options that it does not declare, since they are the
  /// host's.
  bool may_share_name = false;
  /// For a pass that folds constants, as `constant_fold` does: its implementation of `RewritePolicy::fold`, given the
  /// pipeline's evaluator. This pass and those before it apply the function to each new node on constants that the
  /// target cannot run.
  std::function<Values(Node, Rewrite&, const Evaluator*)> fold{};
};

/// The passes that can be selected by name. Each `Context` has a registry, at `context.registry<PassRegistry>()`.
class PassRegistry {
 public:
  /// The key under which a `Context` stores this registry.
  static constexpr std::string_view registry_name = "weft.passes";

  /// Registers a pass. Fails if the pass has no `run` function, or if its name is taken by anything but a fallback.
  Status add(Pass pass);

  /// Registers a pass as `add` does, but as a fallback: any other pass of the same name takes precedence, whether that
  /// pass is added earlier or later. Passes that are new in a release of weft are added as fallbacks, so that a host
  /// which already uses their names goes on working. The standard pipelines still run weft's own passes.
  Status add_fallback(Pass pass);

  /// Returns a copy of the pass with this name. If there is none, the error suggests a similar name.
  Result<Pass> find(std::string_view name) const;

  /// Returns all passes, in the order in which they were added.
  const std::vector<Pass>& passes() const { return passes_; }

 private:
  std::vector<Pass> passes_;
  std::vector<std::string> fallbacks_;
};

/// Returns a value for each option of `pass`: the value in `given`, or else the default. Fails if `given` has an option
/// that the pass does not declare, a value of the wrong kind, or a number below the option's minimum.
/// `Pass::may_share_name` lifts the first of these conditions.
Result<OptionValues> resolve_options(const Pass& pass, const OptionValues& given);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/definition_impl.hpp"
#endif
