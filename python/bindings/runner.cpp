#include "runner.hpp"

#include <bit>
#include <map>

#include "bindings.hpp"
#include "errors.hpp"

namespace nb = nanobind;

namespace weft::python {
namespace {

constexpr const char* capsule_name = "dltensor";

/// Returns the pool with this many threads. Pools are never destroyed, because executors may outlive static objects.
/// The GIL guards the map.
Parallel& shared_pool(int threads) {
  static auto* const pools = new std::map<int, ThreadPool>;
  return pools->try_emplace(threads, threads).first->second;
}

nb::object capsule_of(const Tensor& tensor, DLDevice device) {
  DLManagedTensor* const managed = must(dlpack::share(tensor));
  managed->dl_tensor.device = device;
  return nb::steal(PyCapsule_New(managed, capsule_name, [](PyObject* capsule) {
    // A consumer that takes the tensor renames the capsule.
    if (!PyCapsule_IsValid(capsule, capsule_name)) return;
    auto* const unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, capsule_name));
    unused->deleter(unused);
  }));
}

}  // namespace

const DLTensor& tensor_in(nb::handle capsule) {
  const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  if (!managed) throw nb::python_error();
  return managed->dl_tensor;
}

Runner::Runner(Graph graph, bool is_gpu, int threads, [[maybe_unused]] const Options& options) {
  Parallel* const parallel = threads > 1 && !is_gpu ? &shared_pool(threads) : nullptr;
  const nb::gil_scoped_release released;
  if (!is_gpu) {
    cpu_ = must(Executor::create(std::move(graph), {.parallel = parallel, .writes_weights_in_place = true}));
    return;
  }
#ifdef WEFT_HAS_CUDA
  gpu_ = must(cuda::Executor::create(std::move(graph), {options.allow_tf32, options.allow_cublas}));
#else
  fail(unsupported("this package was built without CUDA; build it where nvcc 12.5 or later is on the PATH"));
#endif
}

nb::list Runner::run(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner,
                     [[maybe_unused]] const GpuQueue& queue) {
#ifdef WEFT_HAS_CUDA
  if (gpu_) return run_on_gpu(inputs, owner, queue);
#endif
  return run_on_cpu(inputs, owner);
}

void Runner::check([[maybe_unused]] const GpuQueue& queue) const {
#ifdef WEFT_HAS_CUDA
  const auto wait = [&] {
    const nb::gil_scoped_release released;
    return gpu_->check(std::bit_cast<cuda::Stream>(queue.stream));
  };
  if (gpu_) must(wait());
#endif
}

nb::list Runner::run_on_cpu(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const DLTensor* input : inputs) tensors.push_back(must(dlpack::borrow(*input, owner)));
  {
    const nb::gil_scoped_release released;
    tensors = must(cpu_->run(tensors));
  }
  nb::list outputs;
  for (const Tensor& tensor : tensors) outputs.append(capsule_of(tensor, {kDLCPU, 0}));
  return outputs;
}

#ifdef WEFT_HAS_CUDA
nb::list Runner::run_on_gpu(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner,
                            const GpuQueue& queue) {
  const auto start_of = [](const DLTensor& tensor) {
    return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  };
  std::vector<cuda::DeviceTensor> tensors;
  tensors.reserve(inputs.size());
  for (const DLTensor* input : inputs) {
    if (input->device.device_type != kDLCUDA) fail(invalid("input {} is not on the GPU", tensors.size()));
    TensorMeta meta = must(dlpack::meta_of(*input));
    const std::span storage(start_of(*input), storage_bytes(meta));
    tensors.push_back({std::move(meta), storage});
  }

  std::map<const std::byte*, std::shared_ptr<void>> allocations;
  std::exception_ptr raised;
  const auto allocate = [&](std::size_t size) -> Result<std::byte*> {
    const nb::gil_scoped_acquire gil;
    try {
      nb::object capsule = queue.allocate(size);
      std::byte* const start = start_of(tensor_in(capsule));
      allocations[start] = owner_of(std::move(capsule));
      return start;
    } catch (const nb::python_error&) {
      raised = std::current_exception();
      return invalid("PyTorch could not allocate {} bytes", size);
    }
  };
  const auto launch = [&] {
    const nb::gil_scoped_release released;
    return gpu_->launch(tensors, std::bit_cast<cuda::Stream>(queue.stream), allocate);
  };
  Result<std::vector<cuda::DeviceTensor>> results = launch();
  if (raised) std::rethrow_exception(raised);

  nb::list outputs;
  for (const auto& [meta, storage] : must(std::move(results))) {
    const auto allocation = allocations.find(storage.data());
    const Tensor view =
        must(Tensor::borrow(meta, storage, allocation == allocations.end() ? owner : allocation->second));
    outputs.append(capsule_of(view, {kDLCUDA, queue.device}));
  }
  return outputs;
}
#endif

}  // namespace weft::python
