// Runs a graph on DLPack tensors, with the executor for the CPU or for the GPU.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>

#include "weft/exec/executor.hpp"
#include "weft/interop/dlpack.hpp"
#include "weft/pass/pipeline_options.hpp"
#ifdef WEFT_HAS_CUDA
#include "weft/exec/cuda/executor.hpp"
#endif

namespace weft::python {

/// Returns the tensor in a DLPack capsule, which keeps owning it.
const DLTensor& tensor_in(nanobind::handle capsule);

/// Where a run on a GPU happens.
struct GpuQueue {
  /// The index of the GPU, which must be the current one.
  int device = 0;
  /// The address that is the `cudaStream_t`.
  std::uintptr_t stream = 0;
  /// A Python function that takes a number of bytes, and returns the capsule of a new tensor of that size.
  nanobind::handle allocate{};
};

class Runner {
 public:
  /// `threads` applies to the CPU, and the switches in `options` apply to the GPU.
  Runner(Graph graph, bool is_gpu, int threads, const Options& options);

  /// Returns a capsule for each output. `owner` keeps the inputs and the weights alive, for outputs that view them.
  nanobind::list run(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner,
                     const GpuQueue& queue);
  /// Raises the error of a run on the GPU whose data were wrong, as `cuda::Executor::check` finds it.
  void check(const GpuQueue& queue) const;

 private:
  nanobind::list run_on_cpu(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner);

  std::optional<Executor> cpu_;
#ifdef WEFT_HAS_CUDA
  nanobind::list run_on_gpu(std::span<const DLTensor* const> inputs, const std::shared_ptr<void>& owner,
                            const GpuQueue& queue);

  std::optional<cuda::Executor> gpu_;
#endif
};

}  // namespace weft::python
