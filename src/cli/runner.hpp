// A `Runner` holds a model and its inputs, and runs the model on the CPU or a GPU for `run` and `bench`.
#pragma once

#include <chrono>
#include <memory>

#include "weft/exec/cuda/executor.hpp"

namespace weft::cli {

class Runner {
 public:
  virtual ~Runner() = default;

  virtual Result<std::vector<Tensor>> run() = 0;
  /// Returns the time of one run in microseconds, not counting the preparation of the plan.
  virtual Result<double> time() = 0;

  /// Returns the bytes that the plan allocates. `time` must have been called first.
  virtual std::size_t allocated_bytes() const = 0;
  virtual int threads() const = 0;
  virtual std::string device() const = 0;
};

inline Result<double> microseconds_of(FunctionRef<Status()> work) {
  const auto start = std::chrono::steady_clock::now();
  WEFT_TRY(work());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// Returns a runner for the GPU. Fails if there is no usable GPU, or if weft was built without CUDA.
Result<std::unique_ptr<Runner>> cuda_runner(Graph graph, std::vector<Tensor> inputs, cuda::ExecutorOptions options);

}  // namespace weft::cli
