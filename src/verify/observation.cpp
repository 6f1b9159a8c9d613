#include "verify/observation.hpp"

#include <cmath>
#include <limits>

#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {
namespace {

std::string strides_that_matter(const TensorMeta& meta) {
  Sizes strides;
  for (std::int64_t d = 0; d < meta.rank() && meta.numel() != 0; ++d) {
    if (meta.size(d) != 1) strides.push_back(meta.layout->strides[d]);
  }
  return to_string(strides);
}

Status record_tensor(Observation& observation, std::string label, const Tensor& tensor) {
  WEFT_ASSIGN(Tensor copy, tensor.clone());
  observation.tensors.emplace_back(std::move(label), std::move(copy));
  return {};
}

/// Records the `inputs` and `outputs` of the first or the second call. `named` holds the graph's `tensor_inputs`.
Status record_call(Observation& observation, std::string_view call, const Values& named,
                   const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                   const ComparisonScope& scope) {
  std::map<const std::byte*, std::string> first_in_storage;
  for (std::size_t i = 0; !scope.values_only && i < std::min(named.size(), scope.own_inputs); ++i) {
    const std::string name = "input " + quote(named[i].name());
    first_in_storage.emplace(inputs[i].storage().data(), name);
    WEFT_TRY(record_tensor(observation, fmt::format("{} after the {} call", name, call), inputs[i]));
  }
  const std::size_t own_outputs = outputs.size() - scope.added_outputs.size();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = i < own_outputs ? fmt::format("output {}", i) : scope.added_outputs[i - own_outputs];
    const std::string label = fmt::format("{} in the {} call", name, call);
    WEFT_TRY(record_tensor(observation, label, outputs[i]));
    if (scope.values_only || i >= own_outputs) continue;
    const bool is_empty = outputs[i].meta().numel() == 0;
    const auto first = is_empty ? first_in_storage.end() : first_in_storage.find(outputs[i].storage().data());
    observation.facts.emplace_back(
        label, "shares memory with " + (first == first_in_storage.end() ? "nothing" : first->second));
    if (scope.free_outputs) continue;
    if (!is_empty) first_in_storage.emplace(outputs[i].storage().data(), name);
    if (scope.has_layout[i])
      observation.facts.emplace_back(label, "has the strides " + strides_that_matter(outputs[i].meta()));
  }
  return {};
}

/// Returns the largest magnitude among the values, leaving out magnitudes that dwarf the others. Otherwise a mask of
/// -1e9 would excuse any error in the elements beside it.
double scale_of(std::vector<double> values) {
  std::erase_if(values, [](double value) { return value == 0 || !std::isfinite(value); });
  double scale = std::numeric_limits<double>::min();
  if (values.empty()) return scale;
  for (double& value : values) value = std::abs(value);
  const auto low = values.begin() + std::ssize(values) / 100;
  std::ranges::nth_element(values, low);
  const double bound = 1000 * std::max(*low, 1.0);
  for (const double value : values) scale = value <= bound ? std::max(scale, value) : scale;
  return scale;
}

std::string index_text(std::size_t position, const Sizes& sizes) {
  Sizes index(sizes.size());
  for (std::size_t d = sizes.size(); d-- > 0; position /= sizes[d].constant())
    index[d] = static_cast<std::int64_t>(position) % sizes[d].constant();
  return to_string(index);
}

}  // namespace

Result<Observation> observe(const Graph& graph, const Graph& original, const Sampling& sampling,
                            const ComparisonScope& scope) {
  Observation observation;
  WEFT_ASSIGN(Executor executor, Executor::create(graph, {Kernels::reference, scope.parallel}));
  for (const bool is_later : {false, true}) {
    WEFT_ASSIGN(const std::vector<Tensor> inputs, sample_inputs(original, sampling, is_later));
    WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run(inputs));
    WEFT_TRY(record_call(observation, is_later ? "second" : "first", tensor_inputs(original), inputs, outputs, scope));
    if (scope.values_only) continue;
    // A caller may overwrite the outputs, which must not affect the next call.
    std::set<const std::byte*> overwritten;
    for (const Tensor& output : outputs) {
      if (output.meta().numel() != 0 && overwritten.insert(output.storage().data()).second)
        std::ranges::fill(output.storage(), std::byte{0});
    }
  }
  for (const Value weight : original.inputs()) {
    const std::string& target = weight.input()->target;
    if (weight.input()->kind == InputKind::user || !scope.written.contains(target)) continue;
    Result<Tensor> held = executor.weight(target);
    // Writes that change nothing may go, and then so may a frozen weight.
    if (!held) held = Tensor::copy_of(weight.meta(), weight.input()->data);
    WEFT_TRY(held);
    WEFT_TRY(record_tensor(observation, fmt::format("weight {} after both calls", quote(target)), *held));
  }
  return observation;
}

Result<Deviation> deviation_of(const Tensor& got, const Tensor& wanted, double tolerance) {
  constexpr double infinite = std::numeric_limits<double>::infinity();
  const TensorMeta& meta = wanted.meta();
  if (meta.dtype != got.meta().dtype || meta.sizes != got.meta().sizes)
    return Deviation{infinite, infinite, fmt::format("it is {}, not {}", to_string(got.meta()), to_string(meta))};
  if (std::ranges::equal(got.storage(), wanted.storage())) return Deviation{};
  if (!is_computable(meta.dtype)) return Deviation{infinite, infinite, "its bytes differ"};

  WEFT_ASSIGN(const std::vector<double> a, wanted.values());
  WEFT_ASSIGN(const std::vector<double> b, got.values());
  const double scale = scale_of(a);
  Deviation found;
  std::size_t worst = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    const bool are_finite = std::isfinite(a[i]) && std::isfinite(b[i]);
    const double gap = are_finite ? std::abs(a[i] - b[i]) : infinite,
                 share = are_finite ? gap / std::max(scale, std::abs(a[i])) : infinite;
    if (share > tolerance) ++found.outliers;
    if (share > found.relative) std::tie(found.relative, found.absolute, worst) = std::tuple(share, gap, i);
  }
  if (found.relative > 0)
    found.description =
        fmt::format("element {} is {:.7g}, not {:.7g}", index_text(worst, meta.sizes), b[worst], a[worst]);
  // A double does not hold every 64-bit integer.
  if (found.relative == 0 && meta.dtype == DType::i64) return Deviation{infinite, infinite, "its last digits differ"};
  return found;
}

}  // namespace weft::inline v1::detail
