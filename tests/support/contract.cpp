// Holds a rewritten graph to the contract, by running it beside the original.
#include <cmath>
#include <map>

#include "support/support.hpp"
#include "weft/analysis/storage.hpp"

namespace weft::test {
namespace {

struct Observed {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> facts;
};

std::string strides_that_matter(const TensorMeta& meta) {
  Sizes strides;
  for (std::int64_t d = 0; d < meta.rank() && meta.numel() != 0; ++d) {
    if (meta.size(d) != 1) strides.push_back(meta.layout->strides[d]);
  }
  return to_string(strides);
}

std::string sharing(const Tensor& output, const std::vector<Tensor>& others) {
  std::string marks;
  for (const Tensor& other : others) marks += output.storage().data() == other.storage().data() ? 'x' : '-';
  return output.meta().numel() == 0 ? "" : marks;
}

/// Between the two calls the caller overwrites its outputs, as it may.
Observed observe(const Graph& graph, const Graph& original, const Contract& contract, Kernels kernels) {
  Observed seen;
  Executor executor = must(Executor::create(graph, {kernels}));
  std::vector<bool> has_layout;
  for (const Output& output : original.outputs()) {
    const Value value = output.value.value_or(Value());
    if (output.kind == OutputKind::user && value.is_tensor()) has_layout.push_back(value.meta().layout.has_value());
  }
  for (const std::uint64_t call : {1, 2}) {
    const std::vector<Tensor> inputs = must(random_inputs(original, call)), outputs = must(executor.run(inputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      seen.tensors.emplace(fmt::format("call {}, input {} afterwards", call, i), must(inputs[i].clone()));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::string label = fmt::format("call {}, output {}", call, i);
      seen.tensors.emplace(label, must(outputs[i].clone()));
      seen.facts[label + ", sharing with inputs"] = sharing(outputs[i], inputs);
      if (contract.free_outputs) continue;
      seen.facts[label + ", sharing with outputs"] = sharing(outputs[i], outputs);
      if (has_layout.at(i)) seen.facts[label + ", strides"] = strides_that_matter(outputs[i].meta());
    }
    for (const Tensor& output : outputs) std::ranges::fill(output.storage(), std::byte{0});
  }
  const StorageAnalysis storage(original);
  for (const Value value : original.inputs()) {
    const Input& input = *value.input();
    const bool is_weight = input.kind != InputKind::user && input.kind != InputKind::constant;
    if (is_weight && (contract.mode != Mode::frozen || storage.is_written(value))) {
      Result<Tensor> held = executor.weight(input.target);
      // Writes that change nothing may go, and then so may a frozen weight.
      if (!held && contract.mode == Mode::frozen) held = Tensor::copy_of(value.meta(), input.data);
      seen.tensors.emplace("weight " + input.target, must(std::move(held)));
    }
  }
  return seen;
}

}  // namespace

std::string difference(const Tensor& wanted, const Tensor& got) {
  const DType dtype = wanted.meta().dtype;
  if (dtype != got.meta().dtype || wanted.meta().sizes != got.meta().sizes) {
    return to_string(got.meta()) + ", not " + to_string(wanted.meta());
  }
  const std::map<DType, double> tolerances = {
      {DType::f64, 1e-10}, {DType::f32, 1e-4}, {DType::f16, 5e-3}, {DType::bf16, 4e-2}};
  const std::vector<double> a = must(wanted.values()), b = must(got.values());
  double scale = 0;
  for (const double value : a) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double limit = is_floating(dtype) ? tolerances.at(dtype) * scale : 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) || std::abs(a[i] - b[i]) <= limit;
    if (!same) return fmt::format("element {} is {}, not {}", i, b[i], a[i]);
  }
  return "";
}

std::string contract_violation(const Graph& before, const Graph& after, const Contract& contract) {
  if (const Status sound = verify(after); !sound) return sound.error().message;
  const Observed wanted = observe(before, before, contract, Kernels::reference);
  const Observed got = observe(after, before, contract, Kernels::reference);
  if (wanted.tensors.size() != got.tensors.size()) return "the number of outputs differs";
  for (const auto& [label, tensor] : wanted.tensors) {
    if (const std::string why = difference(tensor, got.tensors.at(label)); !why.empty())
      return fmt::format("{}: {}", label, why);
  }
  for (const auto& [label, fact] : wanted.facts) {
    if (got.facts.at(label) != fact) return fmt::format("{}: {}, not {}", label, got.facts.at(label), fact);
  }
  return "";
}

}  // namespace weft::test
