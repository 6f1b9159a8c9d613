// What `run` and `bench` need in order to run a model on the CPU or on a GPU.
#pragma once

#include <chrono>

#include "weft/exec/cuda/executor.hpp"
#include "weft/exec/executor.hpp"

namespace weft::cli {

/// A model, with the inputs to run it on.
struct Job {
  Graph graph;
  std::vector<Tensor> inputs;
  cuda::ExecutorOptions gpu_options;
};

struct Timings {
  /// The time of each run, not counting the preparation of the plan.
  std::vector<double> microseconds;
  std::size_t allocated_bytes;
  int threads;
  std::string device;
  /// The median time of each step, if a profile was asked for.
  std::vector<StepTime> steps{};
};

/// Returns how long `work` takes. `work` returns a `Result`, whose value is dropped.
Result<double> microseconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  WEFT_TRY(work());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// Collects the results of `measure` for `seconds`, and at least a few of them.
Result<std::vector<double>> measure_for(double seconds, FunctionRef<Result<double>()> measure);

/// These two functions fail if there is no usable GPU, or if weft was built without CUDA.
Result<std::vector<Tensor>> run_on_gpu(Job job);
Result<Timings> time_on_gpu(Job job, double seconds);

}  // namespace weft::cli
