#include "verify/trial.hpp"

#include <cmath>

#include "exec/reference/elements.hpp"
#include "support/memory.hpp"
#include "verify/accuracy.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/ir/print.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns the least precise floating dtype in the graph, or `i64` if no dtype in the graph rounds.
DType coarsest_dtype(const Graph& graph) {
  DType coarsest = DType::i64;
  for_each_nested_node(graph, [&](Node node) {
    for (const Values& values : {node.operands(), node.results()}) {
      for (const Value value : values) {
        if (value.is_tensor() && accuracy_of(value.dtype()).jitter > accuracy_of(coarsest).jitter)
          coarsest = value.dtype();
      }
    }
  });
  return coarsest;
}

/// Whether every element is representable in `dtype`. That is true of a result that was computed in `dtype` and widened
/// only at the end.
bool holds_only(const Tensor& tensor, DType dtype) {
  const Result<std::vector<double>> values = tensor.values();
  return values && std::ranges::all_of(*values, [&](double x) { return std::isnan(x) || rounded(x, dtype) == x; });
}

std::vector<Arg> user_outputs(const Graph& graph) {
  std::vector<Arg> found;
  for (const Output& output : graph.outputs()) {
    if (output.kind == OutputKind::user && !is_effect_token(output.metadata)) found.push_back(output.value);
  }
  return found;
}

/// Describes the properties of an output that running the graph does not show: a literal's value, a tensor's device, or
/// the type of any other value.
std::string kind_text(const Arg& output) {
  const Value value = output.value_or(Value());
  if (!value) return literal_text(output);
  return value.is_tensor() ? "a tensor on " + quote(value.meta().device.name) : to_string(value.type());
}

/// Compares the outputs as far as their types allow, without running the graphs.
Comparison compare_outputs(const Graph& before, const Graph& after, bool keeps_strides) {
  const std::vector<Arg> wanted = user_outputs(before), got = user_outputs(after);
  if (wanted.size() != got.size()) return failure("there are {} outputs, not {}", got.size(), wanted.size());
  const SideTable<ValueId, Value> targets = write_back_targets(before);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (kind_text(wanted[i]) != kind_text(got[i]))
      return failure("output {} is {}, not {}", i, kind_text(got[i]), kind_text(wanted[i]));
    const Type &old_type = wanted[i].value_or(Value()).type(), &type = got[i].value_or(Value()).type();
    // In place of a value that is written back, the caller gets that input.
    const bool strides_matter = keeps_strides && wanted[i].get<Value>() && !targets.get(*wanted[i].get<Value>());
    if (strides_matter && !types_conflict(old_type, type) && strides_conflict(old_type, type))
      return failure("output {} has the strides {}, not {}", i, to_string(type.tensor()->layout->strides),
                     to_string(old_type.tensor()->layout->strides));
  }
  return {};
}

/// For each output, names the input or the earlier output that is the same Python object. Running the graph does not
/// show object identity.
std::vector<std::string> objects_of(const Graph& graph, const ComparisonScope& scope) {
  SideTable<ValueId, std::string> names;
  const Values given = tensor_inputs(graph);
  for (std::size_t i = 0; i < std::min(given.size(), scope.own_inputs); ++i)
    names[given[i]] = fmt::format("input {}", i);
  SideTable<ValueId, Value> earlier;
  const auto first_of = [&](Value value) { return earlier.get(value) ? earlier.get(value) : value; };
  for (const Node node : graph.nodes()) {
    for (const Value result : node.results()) {
      if (may_be_its_base(result)) earlier[result] = first_of(result.base());
    }
  }
  const SideTable<ValueId, Value> targets = write_back_targets(graph);
  const std::vector<Arg> outputs = user_outputs(graph);
  std::vector<std::string> found;
  for (std::size_t i = 0; i + scope.added_outputs.size() < outputs.size(); ++i) {
    const Value value = outputs[i].value_or(Value());
    const Value object = targets.get(value) ? targets.get(value) : first_of(value);
    if (object.input() && object.input()->kind != InputKind::user)
      names[object] = "the weight " + quote(object.input()->target);
    found.push_back(names.get(object).empty() || !value.is_tensor() ? "an object of its own"
                                                                    : names.get(object) + " itself");
    if (object && !scope.free_outputs && names.get(object).empty()) names[object] = fmt::format("output {}", i);
  }
  return found;
}

Comparison compare_objects(const Graph& before, const Graph& after, const ComparisonScope& scope) {
  const std::vector<std::string> wanted = objects_of(before, scope), got = objects_of(after, scope);
  const auto [old, now] = std::ranges::mismatch(wanted, got);
  if (old == wanted.end() || now == got.end()) return {};
  return failure("output {} is {}, but in the original it is {}", old - wanted.begin(), *now, *old);
}

/// Whether a run failed because the graph rejects its inputs, rather than because weft or the machine cannot run the
/// graph.
bool is_refused(const Result<Observation>& observation) {
  return !observation && observation.error().kind == Error::Kind::invalid;
}

/// One iteration of a comparison: draws inputs and weights, runs both graphs, and compares the observations.
class Trial {
 public:
  Trial(const Graph& before, const Graph& after, const ComparisonScope& scope, double precision, Sampling sampling)
      : before_(before), after_(after), scope_(scope), precision_(precision), sampling_(std::move(sampling)) {}

  Result<Comparison> run() {
    WEFT_ASSIGN(Comparison found, attempt());
    // A `log` or a `sqrt` turns half of the drawn values into NaN. Two NaNs count as equal and could hide a difference,
    // so the trial is repeated without negative inputs.
    if (found.verdict != Verdict::failed && has_nan_) {
      sampling_.only_positive = true;
      if (const Result<Comparison> again = attempt()) found = worse_of(found, *again);
    }
    const auto always_nan = std::ranges::find(all_nan_, true, [](const auto& entry) { return entry.second; });
    return always_nan == all_nan_.end() ? found
                                        : worse_of(found, inconclusive(always_nan->first + " is NaN throughout"));
  }

 private:
  /// Observes the original, and retries with narrower integer ranges and then with the hinted sizes until the original
  /// accepts its inputs. Integers may be used as indices or divisors, and sizes may have to be divisible.
  Result<Observation> observe_original(const Graph& original) {
    Result<Observation> observation = observe(original, original, sampling_, scope_);
    constexpr auto& ranges = Sampling::integer_ranges;
    const Values inputs = tensor_inputs(original);
    const bool has_symbols = std::ranges::any_of(inputs, [](Value input) { return !is_static(input.meta()); });
    for (std::size_t i = 1; i < ranges.size() * (has_symbols ? 2 : 1) && is_refused(observation); ++i) {
      sampling_.integers = ranges[i % ranges.size()];
      if (i == ranges.size()) sampling_.later_sizes = Sampling::Sizes::hints;
      observation = observe(original, original, sampling_, scope_);
    }
    return observation;
  }

  Result<Comparison> attempt() {
    WeightSampler weights(sampling_, scope_.parallel);
    WEFT_ASSIGN(const Graph original, weights.with_weights(before_));
    WEFT_ASSIGN(const Graph rewritten, weights.with_weights(after_));
    weight_sampling_ = sampling_;
    jittered_.clear();
    const Result<Observation> wanted = observe_original(original);
    if (!wanted) return wanted.error().at("the original does not run");
    const Result<Observation> got = observe(rewritten, original, sampling_, scope_);
    if (!got) {
      return Comparison{is_refused(got) ? Verdict::failed : Verdict::inconclusive,
                        "the rewritten graph does not run: " + got.error().message};
    }
    for (std::size_t i = 0; i < wanted->facts.size(); ++i) {
      const auto& [label, fact] = wanted->facts[i];
      if (got->facts[i].second != fact) return failure("{} {}, but the original {}", label, got->facts[i].second, fact);
    }
    Comparison found;
    for (std::size_t i = 0; i < wanted->tensors.size() && found.verdict != Verdict::failed; ++i) {
      WEFT_ASSIGN(const Comparison own, compare_tensor(i, got->tensors[i].second, *wanted));
      found = worse_of(found, own);
    }
    return found;
  }

  Result<Comparison> compare_tensor(std::size_t index, const Tensor& got, const Observation& observation) {
    const auto& [label, wanted] = observation.tensors[index];
    WEFT_TRY(note_nans(label, wanted));
    const DType dtype = wanted.meta().dtype;
    const double usual = (scope_.values_only ? coarsest_ : accuracy_of(dtype)).tolerance;
    const double tolerance = !is_floating(dtype) ? 0 : precision_ > 0 ? precision_ : usual;
    WEFT_ASSIGN(const Deviation deviation, deviation_of(got, wanted, tolerance));
    if (deviation.relative <= tolerance) return Comparison{};
    const bool same_type = dtype == got.meta().dtype && wanted.meta().sizes == got.meta().sizes;
    if (precision_ == 0 && same_type && is_floating(dtype) && deviation.relative <= coarsest_.tolerance &&
        holds_only(wanted, coarsest_dtype_) && holds_only(got, coarsest_dtype_))
      return Comparison{};
    if (precision_ == 0 && same_type && may_be_rounding(deviation, index, wanted))
      return suspected_failure(
          fmt::format("{}: {}, but rounding alone could explain the difference", label, deviation.description));
    return failure("{}: {}", label, deviation.description);
  }

  Status note_nans(const std::string& label, const Tensor& tensor) {
    if (!is_floating(tensor.meta().dtype)) return {};
    WEFT_ASSIGN(const std::vector<double> values, tensor.values());
    const auto nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    has_nan_ |= nans > 0;
    all_nan_.try_emplace(label, true).first->second &= nans > 0 && nans == std::ssize(values);
    return {};
  }

  /// Whether rounding could explain the deviation: that is, whether the original's result changes about as much when
  /// its inputs and weights are perturbed by a few roundings.
  bool may_be_rounding(const Deviation& deviation, std::size_t index, const Tensor& wanted) {
    if (coarsest_.jitter == 0) return false;
    // Terms near 1 that cancel exactly in the original still cancel when perturbed, so the runs below would not explain
    // a tiny absolute error.
    if (is_floating(wanted.meta().dtype) && deviation.absolute <= coarsest_.jitter) return true;
    // A perturbation flips a comparison, or the rounding of a large intermediate value, in only a few elements. One run
    // may well miss those elements, so a deviation in few elements gets more runs.
    const std::size_t runs = deviation.outliers < 256 ? 16 : 3;
    for (std::size_t run = 0; run < runs; ++run) {
      const auto with_jitter = [&](Sampling sampling) {
        sampling.jitter = std::min(coarsest_.jitter * static_cast<double>(run + 1), coarsest_.tolerance / 2);
        sampling.jitter_seed = run;
        return sampling;
      };
      if (run == jittered_.size()) {
        const Result<Graph> graph = WeightSampler(with_jitter(weight_sampling_), scope_.parallel).with_weights(before_);
        jittered_.push_back(graph ? observe(*graph, *graph, with_jitter(sampling_), scope_) : graph.error());
      }
      const Result<Observation>& observation = jittered_[run];
      const Result<Deviation> change =
          observation ? deviation_of(observation->tensors[index].second, wanted) : observation.error();
      if (change && deviation.relative <= 2 * change->relative) return true;
    }
    return false;
  }

  const Graph &before_, &after_;
  const ComparisonScope& scope_;
  double precision_;
  Sampling sampling_, weight_sampling_;
  DType coarsest_dtype_ = coarsest_dtype(before_);
  Accuracy coarsest_ = accuracy_of(coarsest_dtype_);
  std::vector<Result<Observation>> jittered_;
  bool has_nan_ = false;
  /// For each label, whether the tensor was entirely NaN in every attempt so far.
  std::map<std::string, bool> all_nan_;
};

}  // namespace

Comparison compare_runs(const Graph& before, const Graph& after, const Contract& contract, const VerifyOptions& options,
                        ComparisonScope scope) {
  if (options.iterations < 1) return inconclusive("there are no iterations");
  Comparison found = compare_outputs(before, after, !contract.free_outputs && !scope.values_only);

  scope.free_outputs = contract.free_outputs;
  scope.parallel = options.parallel;
  for (const Arg& output : user_outputs(before)) {
    if (const Value value = output.value_or(Value()); value && value.is_tensor())
      scope.has_layout.push_back(value.meta().layout.has_value());
  }
  for (const Graph* graph : {&before, &after}) {
    if (scope.values_only) break;
    const StorageAnalysis storage(*graph);
    for (const Value input : graph->inputs()) {
      const InputKind kind = input.input()->kind;
      if (kind != InputKind::user && kind != InputKind::constant && storage.is_written(input))
        scope.written.insert(input.input()->target);
    }
  }
  for (int i = 0; i < options.iterations && found.verdict != Verdict::failed; ++i) {
    // A region's operands may come from any computation, so they are drawn large enough to pass the bounds of a typical
    // clamp.
    const Sampling sampling{.seed = mix(options.seed, static_cast<std::size_t>(i)),
                            .later_sizes = i % 2 == 0 ? Sampling::Sizes::near_hints : Sampling::Sizes::least,
                            .later_magnitude = scope.values_only ? 8.0 : 1.0,
                            .overlaps = contract.inputs_may_overlap && !scope.values_only,
                            .replaces_weights = contract.mode != Mode::frozen};
    const Result<Comparison> own =
        guarded([&] { return Trial(before, after, scope, options.precision, sampling).run(); });
    found = worse_of(found, own ? *own : inconclusive(own.error().message));
  }
  return scope.values_only ? found : worse_of(found, compare_objects(before, after, scope));
}

}  // namespace weft::inline v1::detail
