// A pass, its options, and the registry that finds it by name.
#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/pass/settings.hpp"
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

namespace detail {

/// What the cost model has decided for one fusion pass on one graph.
struct FusionAdvice {
  /// Members stand in the order in which they are to be stacked.
  std::vector<std::vector<NodeId>> groups;
  std::vector<std::pair<std::vector<NodeId>, std::string>> declined;
  /// These groups were priced as chains, so the target is not asked about each.
  bool is_being_followed = false;
};

}  // namespace detail

namespace detail {

/// What the data of all weights and constants may take together, after folding.
struct WeightLimit {
  double bytes = std::numeric_limits<double>::infinity();
  /// No one has set `max_weight_growth`.
  bool is_default = true;
};

}  // namespace detail

/// What a pass is given for one graph or subgraph.
struct PassContext {
  /// The only way to edit the graph.
  Rewriter& rewriter;
  /// Has every option of the pass.
  const OptionValues& options;
  /// Null if there is none.
  const Evaluator* evaluator;
  /// Whether the target's costs decide each rewrite.
  bool uses_cost_model;
  detail::FusionAdvice* advice = nullptr;
  /// See `Options::permute_fusion`.
  bool permute_fusion = false;
  /// A pipeline always gives one.
  const Target* target = nullptr;
  detail::WeightLimit weight_limit{};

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
};

/// Get a context's with `context.registry<PassRegistry>()`.
class PassRegistry {
 public:
  static constexpr std::string_view registry_name = "weft.passes";

  Status add(Pass pass) {
    if (!pass.run) return invalid("the pass {} has nothing to run", detail::quote(pass.name));
    if (std::ranges::count(passes_, pass.name, &Pass::name) > 0) {
      return invalid("the pass {} is already registered", detail::quote(pass.name));
    }
    passes_.push_back(std::move(pass));
    return {};
  }

  Result<Pass> find(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const Pass& pass : passes_) {
      if (pass.name == name) return pass;
      names.emplace_back(pass.name);
    }
    return invalid("there is no pass {}{}", detail::quote(name), detail::suggestion(name, names));
  }

  /// In the order in which they were added.
  const std::vector<Pass>& passes() const { return passes_; }

 private:
  std::vector<Pass> passes_;
};

namespace detail {

inline std::string_view option_kind(const Arg& value) {
  if (value.get<bool>()) return "true or false";
  if (value.number()) return value.get<double>() ? "a number" : "a whole number";
  return value.get<std::string>() ? "a string" : "something else";
}

}  // namespace detail

/// The pass's defaults, overridden by `given`, all of which it must declare.
inline Result<OptionValues> resolve_options(const Pass& pass, const OptionValues& given) {
  OptionValues values;
  std::vector<std::string_view> names;
  for (const OptionDef& option : pass.options) {
    const auto found = given.find(option.name);
    Arg& value = values[option.name] = found == given.end() ? option.fallback : found->second;
    if (option.fallback.get<double>() && value.get<std::int64_t>()) value = *value.number();
    if (detail::option_kind(value) != detail::option_kind(option.fallback)) {
      return invalid("{}: {} must be {}", pass.name, option.name, detail::option_kind(option.fallback));
    }
    if (value.number().value_or(option.min) < option.min)
      return invalid("{}: {} must be at least {}", pass.name, option.name, option.min);
    names.emplace_back(option.name);
  }
  for (const auto& [name, value] : given) {
    if (values.contains(name)) continue;
    return invalid("{} has no option {}{}", pass.name, detail::quote(name), detail::suggestion(name, names));
  }
  return values;
}

}  // namespace weft::inline v1
