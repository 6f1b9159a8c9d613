// The GPU executor uses the same planner as the CPU executor. The planner's tensors have their storage in device
// memory, which only GPU kernels ever read.
#include "weft/exec/cuda/executor.hpp"

#include <list>
#include <mutex>

#include "exec/cuda/faults.hpp"
#include "exec/cuda/launcher.hpp"
#include "exec/reference/reference.hpp"
#include "support/memory.hpp"
#include "weft/analysis/storage.hpp"

namespace weft::inline v1::cuda {
namespace {

using detail::gpu::RelocatablePlan;
using detail::gpu::transfer;

/// Returns a tensor with a new storage of `size` bytes on the GPU.
Result<Tensor> allocate_tensor(const TensorMeta& meta, std::size_t size) {
  WEFT_ASSIGN(const auto memory, allocate(size));
  return Tensor::borrow(meta, {memory.get(), size}, memory);
}

Result<Tensor> download(const TensorMeta& meta, std::span<const std::byte> storage, Stream stream) {
  WEFT_ASSIGN(const auto memory, detail::allocate_bytes(storage.size()));
  WEFT_TRY(transfer(storage, memory.get(), stream));
  return Tensor::borrow(meta, {memory.get(), storage.size()}, memory);
}

/// Waits only if there may be something to report, and if waiting is possible.
Status check_runs(detail::gpu::Faults* faults, bool can_fault, Stream stream) {
  if (!can_fault) return {};
  WEFT_ASSIGN(const bool is_captured, detail::gpu::is_capturing(stream));
  if (!is_captured) WEFT_TRY(detail::gpu::wait_for(stream));
  return detail::gpu::take_fault(faults);
}

}  // namespace

struct Plan::State {
  explicit State(const detail::gpu::Gpu& gpu) : program(gpu) {}

  Status queue(Stream stream) const { return program.run_at(tables, scratch, stream, true); }

  detail::gpu::Program program;
  std::byte *tables = nullptr, *scratch = nullptr;
  detail::gpu::Faults* faults = nullptr;
  bool can_fault = false;
  /// Keeps alive all the memory that the program uses, including the weights.
  std::vector<std::shared_ptr<void>> owners;
  std::size_t allocated_bytes = 0;

  std::vector<DeviceTensor> inputs, outputs;
  detail::gpu::OwnedGraph graph;
};

Plan::Plan(std::unique_ptr<State> state) : state_(std::move(state)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

std::span<const DeviceTensor> Plan::inputs() const { return state_->inputs; }
std::span<const DeviceTensor> Plan::outputs() const { return state_->outputs; }
std::size_t Plan::allocated_bytes() const { return state_->allocated_bytes; }

Status Plan::launch(Stream stream) const {
  WEFT_TRY(detail::gpu::check_is_current(state_->program.gpu()));
  WEFT_ASSIGN(const bool is_captured, detail::gpu::is_capturing(stream));
  WEFT_TRY(detail::gpu::take_fault(state_->faults));
  if (is_captured) return state_->queue(stream);
  return detail::gpu::check(cudaGraphLaunch(state_->graph.get(), stream), "launch a graph");
}

Status Plan::check(Stream stream) const { return check_runs(state_->faults, state_->can_fault, stream); }

Status Plan::upload(std::span<const Tensor> inputs, Stream stream) const {
  if (inputs.size() != state_->inputs.size())
    return invalid("the model takes {} tensors, not {}", state_->inputs.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [meta, storage] = state_->inputs[i];
    if (inputs[i].meta() != meta)
      return invalid("input {} is {}, but the plan is for {}", i, to_string(inputs[i].meta()), to_string(meta));
    WEFT_TRY(transfer(inputs[i].storage().first(storage.size()), storage.data(), stream));
  }
  return {};
}

struct Executor::State {
  /// How many plans are kept, for a model that alternates between a few input sizes.
  static constexpr std::size_t most_plans = 4;
  /// Relocatable plans hold no GPU memory, so more of them are kept.
  static constexpr std::size_t most_relocatable_plans = 32;

  Graph graph;
  ExecutorOptions options;
  detail::gpu::Gpu gpu;
  detail::gpu::OwnedStream stream;
  detail::gpu::Faults* faults;
  /// Whether any plan that `launch` has used may set one of the faults.
  std::atomic<bool> can_fault = false;
  Values inputs{};
  std::vector<bool> is_written{};
  std::map<ValueId, Tensor> weights{};

  std::recursive_mutex mutex{};
  /// The cached plans, most recently used first.
  std::list<Plan> plans{};
  std::list<std::shared_ptr<RelocatablePlan>> relocatable_plans{};
  detail::gpu::Launcher launcher{mutex, stream.get()};

  Status check_input_count(std::size_t count) const {
    return count == inputs.size() ? Status() : invalid("the model takes {} tensors, not {}", inputs.size(), count);
  }

  Result<std::shared_ptr<RelocatablePlan>> relocatable_plan_for(std::span<const DeviceTensor> given) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find_if(relocatable_plans, [&](const auto& plan) { return plan->matches(given); });
    if (found != relocatable_plans.end()) {
      relocatable_plans.splice(relocatable_plans.begin(), relocatable_plans, found);
    } else {
      // Timing waits for the GPU, which `launch` must not do.
      ExecutorOptions untimed = options;
      untimed.autotune = false;
      WEFT_ASSIGN(auto plan, RelocatablePlan::prepare(graph, weights, given, gpu, untimed, faults));
      if (plan->backend().can_fault()) can_fault = true;
      relocatable_plans.push_front(std::move(plan));
      if (relocatable_plans.size() > most_relocatable_plans) relocatable_plans.pop_back();
    }
    return relocatable_plans.front();
  }

  /// Returns a weight's storage on the GPU, which is `data` itself if that is on the GPU already.
  Result<Tensor> on_gpu(const TensorMeta& meta, const Bytes& data) const {
    WEFT_ASSIGN(const bool is_there, detail::gpu::lies_on(gpu, {data.data(), data.size()}));
    if (is_there)
      return Tensor::borrow(meta, {const_cast<std::byte*>(data.data()), data.size()}, std::make_shared<Bytes>(data));
    WEFT_ASSIGN(Tensor copy, allocate_tensor(meta, data.size()));
    WEFT_TRY(transfer({data.data(), data.size()}, copy.storage().data(), stream.get()));
    return copy;
  }

  Status load_weights() {
    std::map<std::pair<const std::byte*, std::size_t>, Tensor> loaded;  // Tied weights stay tied.
    for (const Value input : graph.inputs()) {
      if (input.input()->kind == InputKind::user) continue;
      const Bytes& data = input.input()->data;
      if (!data) return invalid("the weight {} has no data", detail::quote(input.input()->target));
      auto found = loaded.find({data.data(), data.size()});
      if (found == loaded.end()) {
        WEFT_ASSIGN(const Tensor first, on_gpu(input.meta(), data));
        found = loaded.emplace(std::pair(data.data(), data.size()), first).first;
      }
      WEFT_ASSIGN(const Tensor tensor, Tensor::borrow(input.meta(), found->second.storage(), found->second.owner()));
      weights.emplace(input, tensor);
    }
    return {};
  }

  /// Copies the written inputs and the outputs back to the host. Tensors that share storage on the GPU also share
  /// storage on the host.
  Result<std::vector<Tensor>> collect(const Plan& plan, std::span<const Tensor> given) const {
    std::map<const std::byte*, Tensor> on_host;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const auto& [meta, storage] = plan.inputs()[i];
      on_host.emplace(storage.data(), given[i]);
      if (!is_written[i]) continue;
      // Only this input's own elements are copied back, since another input may lie in the gaps between them.
      WEFT_ASSIGN(const Tensor changed, download(meta, storage, stream.get()));
      std::byte *const from = changed.storage().data(), *const to = given[i].storage().data();
      detail::copy_elements(detail::View::of(changed.meta(), &from), detail::View::of(given[i].meta(), &to));
    }
    std::vector<Tensor> outputs;
    for (const auto& [meta, storage] : plan.outputs()) {
      const auto found = on_host.find(storage.data());
      WEFT_ASSIGN(const Tensor output, found == on_host.end()
                                           ? download(meta, storage, stream.get())
                                           : Tensor::borrow(meta, found->second.storage(), found->second.owner()));
      on_host.emplace(storage.data(), outputs.emplace_back(output));
    }
    WEFT_TRY(detail::gpu::wait_for(stream.get()));
    return outputs;
  }
};

Executor::Executor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

Result<Executor> Executor::create(Graph graph, ExecutorOptions options) {
  WEFT_TRY(detail::check_runnable(graph, detail::gpu::has_kernel, "the GPU"));
  WEFT_ASSIGN(const detail::gpu::Gpu gpu, detail::gpu::current_gpu());
  WEFT_ASSIGN(const detail::gpu::OwnedStream stream, detail::gpu::make_stream());
  WEFT_ASSIGN(detail::gpu::Faults* const faults, detail::gpu::make_faults());
  auto state = std::make_unique<State>(std::move(graph), options, gpu, stream, faults);
  state->inputs = tensor_inputs(state->graph);
  const StorageAnalysis storage(state->graph);
  for (const Value input : state->inputs) state->is_written.push_back(storage.is_written(input));
  WEFT_TRY(state->load_weights());
  return Executor(std::move(state));
}

Result<Plan> Executor::prepare(std::span<const TensorMeta> inputs) const {
  State& state = *state_;
  // Each plan has its own flags, so that it reports only its own runs.
  WEFT_ASSIGN(detail::gpu::Faults* const faults, detail::gpu::make_faults());
  WEFT_TRY(state.check_input_count(inputs.size()));
  return detail::guarded([&]() -> Result<Plan> {
    const std::scoped_lock lock(state.mutex);
    WEFT_TRY(detail::gpu::check_is_current(state.gpu));
    auto made = std::make_unique<Plan::State>(state.gpu);
    for (const auto& [value, weight] : state.weights) made->owners.push_back(weight.owner());
    const auto allocate_owned = [&](std::size_t size) -> Result<std::byte*> {
      WEFT_ASSIGN(const auto memory, allocate(size));
      made->owners.push_back(memory);
      return memory.get();
    };
    for (TensorMeta meta : inputs) {
      if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
      if (!is_static(meta)) return invalid("an input needs constant sizes, not {}", to_string(meta));
      WEFT_TRY(detail::check_meta(meta));
      WEFT_ASSIGN(std::byte* const memory, allocate_owned(storage_bytes(meta)));
      made->inputs.push_back({meta, {memory, storage_bytes(meta)}});
    }
    WEFT_ASSIGN(const auto plan,
                RelocatablePlan::prepare(state.graph, state.weights, made->inputs, state.gpu, state.options, faults));
    WEFT_ASSIGN(detail::gpu::Placement placement, plan->place(made->inputs, allocate_owned));
    do {
      WEFT_ASSIGN(made->program, plan->program_at(placement));
      if (made->program.scratch_size() <= placement.scratch.size()) break;
      WEFT_ASSIGN(std::byte* const scratch, allocate_owned(made->program.scratch_size()));
      placement.scratch = {scratch, made->program.scratch_size()};
    } while (plan->backend().needs_scratch_address());
    made->scratch = placement.scratch.data();
    made->outputs = plan->outputs_at(placement);
    made->allocated_bytes = plan->allocated_bytes();
    made->faults = faults;
    made->can_fault = plan->backend().can_fault();

    const Stream stream = state.stream.get();
    WEFT_ASSIGN(made->tables, allocate_owned(made->program.tables_size()));
    WEFT_TRY(made->program.upload(made->tables, stream));
    WEFT_TRY(detail::gpu::wait_for(stream));
    WEFT_ASSIGN(made->graph, detail::gpu::capture(stream, [&] { return made->queue(stream); }));
    return Plan(std::move(made));
  });
}

Result<std::vector<Tensor>> Executor::run(std::span<const Tensor> inputs) {
  State& state = *state_;
  return detail::guarded([&]() -> Result<std::vector<Tensor>> {
    const std::scoped_lock lock(state.mutex);
    const auto found = std::ranges::find_if(state.plans, [&](const Plan& plan) {
      return std::ranges::equal(inputs, plan.inputs(), {}, &Tensor::meta, &DeviceTensor::meta);
    });
    if (found != state.plans.end()) {
      state.plans.splice(state.plans.begin(), state.plans, found);
    } else {
      if (state.plans.size() == State::most_plans) state.plans.pop_back();
      std::vector<TensorMeta> metas;
      for (const Tensor& input : inputs) metas.push_back(input.meta());
      WEFT_ASSIGN(Plan plan, prepare(metas));
      state.plans.push_front(std::move(plan));
    }
    const Plan& plan = state.plans.front();
    WEFT_TRY(plan.upload(inputs, state.stream.get()));
    WEFT_TRY(plan.launch(state.stream.get()));
    WEFT_TRY(plan.check(state.stream.get()));
    return state.collect(plan, inputs);
  });
}

Result<std::vector<DeviceTensor>> Executor::launch(std::span<const DeviceTensor> inputs, Stream stream,
                                                   Allocator allocate) {
  State& state = *state_;
  WEFT_TRY(state.check_input_count(inputs.size()));
  return detail::guarded([&]() -> Result<std::vector<DeviceTensor>> {
    WEFT_TRY(detail::gpu::check_is_current(state.gpu));
    WEFT_TRY(detail::gpu::take_fault(state.faults));
    WEFT_ASSIGN(const auto plan, state.relocatable_plan_for(inputs));
    // No lock is held here, because the allocator may take a lock of its own, such as Python's.
    WEFT_ASSIGN(detail::gpu::Placement placement, plan->place(inputs, allocate));
    std::vector<DeviceTensor> outputs = plan->outputs_at(placement);
    WEFT_TRY(state.launcher.launch(*plan, std::move(placement), stream, allocate));
    return outputs;
  });
}

Status Executor::check(Stream stream) const { return check_runs(state_->faults, state_->can_fault, stream); }

Result<Tensor> Executor::weight(std::string_view target) const {
  const std::scoped_lock lock(state_->mutex);
  WEFT_TRY(detail::gpu::check_is_current(state_->gpu));
  WEFT_TRY(detail::gpu::check(cudaDeviceSynchronize(), "finish its work"));
  for (const auto& [value, tensor] : state_->weights) {
    if (state_->graph[value].input()->target != target) continue;
    WEFT_ASSIGN(const Tensor copy, download(tensor.meta(), tensor.storage(), state_->stream.get()));
    return copy.clone();
  }
  return invalid("there is no weight {}", detail::quote(target));
}

}  // namespace weft::inline v1::cuda
