// The GPU executor uses the same planner as the CPU executor. The planner's tensors have their storage in device
// memory, which only GPU kernels ever read.
#include "weft/exec/cuda/executor.hpp"

#include <list>
#include <mutex>

#include "exec/cuda/backend.hpp"
#include "exec/plan/plan.hpp"
#include "exec/reference/reference.hpp"
#include "support/memory.hpp"
#include "weft/analysis/storage.hpp"

namespace weft::inline v1::cuda {
namespace {

using detail::gpu::check;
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

Result<std::shared_ptr<CUgraphExec_st>> capture(const detail::gpu::Program& program, Stream stream) {
  WEFT_TRY(check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph"));
  const Status launched = program.run(stream);
  cudaGraph_t graph = nullptr;
  const Status ended = check(cudaStreamEndCapture(stream, &graph), "end a graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  WEFT_TRY(launched);
  WEFT_TRY(ended);
  cudaGraphExec_t ready = nullptr;
  WEFT_TRY(check(cudaGraphInstantiate(&ready, graph, 0), "instantiate a graph"));
  return std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy);
}

}  // namespace

struct Plan::State {
  explicit State(const detail::gpu::Gpu& gpu) : program(gpu) {}

  detail::gpu::Program program;
  /// `plan`, `tensors` and `tables` own the device memory.
  std::unique_ptr<detail::Plan> plan;
  std::vector<Tensor> tensors;
  std::shared_ptr<std::byte> tables;

  std::vector<DeviceTensor> inputs, outputs;
  std::shared_ptr<CUgraphExec_st> graph;
};

Plan::Plan(std::unique_ptr<State> state) : state_(std::move(state)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

std::span<const DeviceTensor> Plan::inputs() const { return state_->inputs; }
std::span<const DeviceTensor> Plan::outputs() const { return state_->outputs; }
std::size_t Plan::allocated_bytes() const { return state_->plan->allocated_bytes(); }

Status Plan::launch(Stream stream) const {
  WEFT_TRY(detail::gpu::check_is_current(state_->program.gpu()));
  cudaStreamCaptureStatus status{};
  WEFT_TRY(check(cudaStreamIsCapturing(stream, &status), "query the stream"));
  if (status != cudaStreamCaptureStatusNone) return state_->program.run(stream);
  return check(cudaGraphLaunch(state_->graph.get(), stream), "launch a graph");
}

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

  Graph graph;
  ExecutorOptions options;
  detail::gpu::Gpu gpu;
  detail::gpu::OwnedStream stream;
  Values inputs{};
  std::vector<bool> is_written{};
  std::map<ValueId, Tensor> weights{};

  std::recursive_mutex mutex{};
  /// The cached plans, most recently used first.
  std::list<Plan> plans{};

  Status load_weights() {
    std::map<std::pair<const std::byte*, std::size_t>, Tensor> loaded;  // Tied weights stay tied.
    for (const Value input : graph.inputs()) {
      if (input.input()->kind == InputKind::user) continue;
      const Bytes& data = input.input()->data;
      if (!data) return invalid("the weight {} has no data", detail::quote(input.input()->target));
      auto found = loaded.find({data.data(), data.size()});
      if (found == loaded.end()) {
        WEFT_ASSIGN(const Tensor copy, allocate_tensor(input.meta(), data.size()));
        WEFT_TRY(transfer({data.data(), data.size()}, copy.storage().data(), stream.get()));
        found = loaded.emplace(std::pair(data.data(), data.size()), copy).first;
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
  WEFT_TRY(detail::check_runnable(graph, detail::gpu::GpuBackend::has_kernel, "the GPU"));
  WEFT_ASSIGN(const detail::gpu::Gpu gpu, detail::gpu::current_gpu());
  WEFT_ASSIGN(const detail::gpu::OwnedStream stream, detail::gpu::make_stream());
  auto state = std::make_unique<State>(std::move(graph), options, gpu, stream);
  state->inputs = tensor_inputs(state->graph);
  const StorageAnalysis storage(state->graph);
  for (const Value input : state->inputs) state->is_written.push_back(storage.is_written(input));
  WEFT_TRY(state->load_weights());
  return Executor(std::move(state));
}

Result<Plan> Executor::prepare(std::span<const TensorMeta> inputs) const {
  State& state = *state_;
  if (inputs.size() != state.inputs.size())
    return invalid("the model takes {} tensors, not {}", state.inputs.size(), inputs.size());
  return detail::guarded([&]() -> Result<Plan> {
    const std::scoped_lock lock(state.mutex);
    WEFT_TRY(detail::gpu::check_is_current(state.gpu));
    auto made = std::make_unique<Plan::State>(state.gpu);
    for (TensorMeta meta : inputs) {
      if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
      if (!is_static(meta)) return invalid("an input needs constant sizes, not {}", to_string(meta));
      WEFT_TRY(detail::check_meta(meta));
      WEFT_ASSIGN(const Tensor tensor, allocate_tensor(meta, storage_bytes(meta)));
      made->tensors.push_back(tensor);
      made->inputs.push_back({meta, tensor.storage()});
    }
    WEFT_ASSIGN(made->plan,
                detail::Plan::prepare(state.graph, state.weights, made->tensors,
                                      std::make_unique<detail::gpu::GpuBackend>(made->program, state.options)));
    WEFT_ASSIGN(const std::vector<Tensor> outputs, made->plan->run(made->tensors));
    for (const Tensor& output : outputs) {
      made->tensors.push_back(output);
      made->outputs.push_back({output.meta(), output.storage()});
    }

    const Stream stream = state.stream.get();
    WEFT_ASSIGN(made->tables, allocate(made->program.workspace_size()));
    WEFT_TRY(made->program.load({made->tables.get(), made->program.workspace_size()}, stream));
    WEFT_TRY(detail::gpu::wait_for(stream));
    WEFT_ASSIGN(made->graph, capture(made->program, stream));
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
    return state.collect(plan, inputs);
  });
}

Result<Tensor> Executor::weight(std::string_view target) const {
  const std::scoped_lock lock(state_->mutex);
  WEFT_TRY(detail::gpu::check_is_current(state_->gpu));
  WEFT_TRY(check(cudaDeviceSynchronize(), "finish its work"));
  for (const auto& [value, tensor] : state_->weights) {
    if (state_->graph[value].input()->target != target) continue;
    WEFT_ASSIGN(const Tensor copy, download(tensor.meta(), tensor.storage(), state_->stream.get()));
    return copy.clone();
  }
  return invalid("there is no weight {}", detail::quote(target));
}

}  // namespace weft::inline v1::cuda
