#include "weft/exec/executor.hpp"

#include <list>
#include <mutex>

#include "exec/cpu/simd.hpp"
#include "exec/dispatch/cpu_backend.hpp"
#include "exec/kernel/random_values.hpp"
#include "exec/plan/plan.hpp"
#include "exec/profile.hpp"
#include "support/memory.hpp"
#include "weft/analysis/storage.hpp"

#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/detail/support/interner.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Wraps constant bytes in a tensor, which kernels must only read.
Result<Tensor> borrow_read_only(const TensorMeta& meta, const Bytes& data) {
  Result<Tensor> borrowed =
      Tensor::borrow(meta, {const_cast<std::byte*>(data.data()), data.size()}, std::make_shared<Bytes>(data));
  return borrowed ? borrowed : Tensor::copy_of(meta, data);  // A host's bytes may be misaligned.
}

}  // namespace

struct Executor::State {
  using Plans = std::list<std::unique_ptr<Plan>>;

  /// How many plans are kept beyond one for each concurrent run, for a model that alternates between a few input sizes.
  static constexpr std::size_t spare_plans = 3;

  State(Graph given, const ExecutorOptions& given_options)
      : graph(std::move(given)), options(given_options), inputs(tensor_inputs(graph)) {
    // Replaces the caller's string, which may not outlive the executor, with the kernels' own static name.
    options.instruction_set = simd_kernels(options.instruction_set).instruction_set;
  }

  Graph graph;
  ExecutorOptions options;
  Values inputs;
  std::map<ValueId, Tensor> weights;
  std::map<std::string_view, ValueId> weight_names;
  bool writes_weights = false;
  /// Held by `Executor::weight`, and by each run if the graph writes a weight.
  std::mutex weights_mutex;

  /// Guards all the fields below.
  std::mutex plans_mutex;
  PackedWeights packed;
  /// The plans that no thread is running, most recently used first.
  Plans idle;
  std::size_t running = 0, most_running = 0, last_allocated = 0;

  /// Takes an idle plan that matches the inputs, or prepares a new plan. The plan comes in a list of one element, so
  /// that `return_plan` can splice it back without allocating.
  Result<Plans> take_plan(std::span<const Tensor> tensors) {
    const std::scoped_lock lock(plans_mutex);
    Plans taken;
    const auto found = std::ranges::find_if(idle, [&](const auto& plan) { return plan->matches(tensors); });
    if (found != idle.end()) {
      taken.splice(taken.end(), idle, found);
    } else {
      WEFT_ASSIGN(
          taken.emplace_back(),
          Plan::prepare(graph, weights, tensors, std::make_unique<CpuBackend>(options, packed, cache_sizes().second)));
    }
    most_running = std::max(most_running, ++running);
    return taken;
  }

  void return_plan(Plans& taken) {
    const std::scoped_lock lock(plans_mutex);
    --running;
    last_allocated = taken.front()->allocated_bytes();
    idle.splice(idle.begin(), taken);
    if (idle.size() > most_running + spare_plans) idle.pop_back();
  }

  Result<std::vector<Tensor>> run(std::span<const Tensor> tensors, FunctionRef<Status(const Steps&)> run_all) {
    if (tensors.size() != inputs.size())
      return invalid("the model takes {} tensors, not {}", inputs.size(), tensors.size());
    return guarded([&]() -> Result<std::vector<Tensor>> {
      const auto lock = writes_weights ? std::unique_lock(weights_mutex) : std::unique_lock<std::mutex>();
      WEFT_ASSIGN(Plans taken, take_plan(tensors));
      Result<std::vector<Tensor>> outputs = guarded([&] { return taken.front()->run(tensors, run_all); });
      return_plan(taken);
      return outputs;
    });
  }

  /// Makes a tensor for each weight. A weight is copied if the graph writes it, or if the caller could write it through
  /// an output. Tied weights share one copy.
  Status load_weights() {
    const StorageAnalysis storage(graph);
    std::map<std::pair<const std::byte*, std::size_t>, Tensor> copies;
    for (const Value input : graph.inputs()) {
      const auto& [kind, target, data, requires_grad, persistent, metadata] = *input.input();
      if (kind == InputKind::user) continue;
      if (!data) return invalid("the weight {} has no data", quote(target));
      const auto copy = copies.find({data.data(), data.size()});
      const bool is_hosts = options.writes_weights_in_place && kind != InputKind::constant;
      const bool needs_copy = !is_hosts && (storage.is_written(input) || storage.facts(input).returned);
      writes_weights |= storage.is_written(input);
      WEFT_ASSIGN(const Tensor tensor,
                  !needs_copy            ? borrow_read_only(input.meta(), data)
                  : copy == copies.end() ? Tensor::copy_of(input.meta(), data)
                                         : Tensor::borrow(input.meta(), copy->second.storage(), copy->second.owner()));
      if (needs_copy) copies.emplace(std::pair(data.data(), data.size()), tensor);
      weights.emplace(input, tensor);
      weight_names.emplace(target, input);
    }
    return {};
  }
};

Executor::Executor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

Result<Executor> Executor::create(Graph graph, ExecutorOptions options) {
  WEFT_TRY(check_runnable(graph, has_kernel, "the executor"));
  auto state = std::make_unique<State>(std::move(graph), options);
  WEFT_TRY(state->load_weights());
  return Executor(std::move(state));
}

Result<std::vector<Tensor>> Executor::run(std::span<const Tensor> inputs) { return state_->run(inputs, &run_steps); }

Result<std::vector<StepTime>> Executor::profile(std::span<const Tensor> inputs) {
  std::vector<StepTime> times;
  WEFT_TRY(state_->run(inputs, [&](const Steps& steps) { return time_steps(steps, times); }));
  return times;
}

std::size_t Executor::allocated_bytes() const {
  const std::scoped_lock lock(state_->plans_mutex);
  return state_->last_allocated;
}

std::size_t Executor::packed_bytes() const {
  const std::scoped_lock lock(state_->plans_mutex);
  return state_->packed.bytes();
}

Result<Tensor> Executor::weight(std::string_view target) const {
  const std::scoped_lock lock(state_->weights_mutex);
  if (const auto found = state_->weight_names.find(target); found != state_->weight_names.end())
    return state_->weights.at(found->second).clone();
  return invalid("there is no weight {}", quote(target));
}

Result<std::vector<Tensor>> random_inputs(const Graph& graph, std::uint64_t seed) {
  std::vector<Tensor> tensors;
  for (const Value input : tensor_inputs(graph)) {
    const TensorMeta meta = concrete(input.meta(), [](const Symbol& symbol) { return typical_value(symbol); });
    Result<Tensor> tensor = Tensor::random(meta, mix(seed, tensors.size()));
    if (!tensor) return tensor.error().at("input " + quote(input.name()));
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

}  // namespace weft::inline v1
