// A model with its inputs, on the device that was asked for.
#pragma once

#include <chrono>
#include <memory>

#include "weft/exec/cuda/executor.hpp"

namespace weft::cli {

class Runner {
 public:
  virtual ~Runner() = default;

  virtual Result<std::vector<Tensor>> run() = 0;
  /// The microseconds of one run, without preparing its plan.
  virtual Result<double> time() = 0;

  /// After `time`.
  virtual std::size_t allocated_bytes() const = 0;
  virtual int threads() const = 0;
  virtual std::string device() const = 0;
};

inline Result<double> microseconds_of(FunctionRef<Status()> work) {
  const auto start = std::chrono::steady_clock::now();
  WEFT_TRY(work());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// An error if weft was built without CUDA.
Result<std::unique_ptr<Runner>> cuda_runner(Graph graph, std::vector<Tensor> inputs, cuda::ExecutorOptions options);

}  // namespace weft::cli
