#include "cli/runner.hpp"

#ifdef WEFT_HAS_CUDA
#include <algorithm>

#include "exec/cuda/runtime.hpp"

namespace weft::cli {

Result<std::vector<Tensor>> run_on_gpu(Job job) {
  WEFT_ASSIGN(cuda::Executor executor, cuda::Executor::create(std::move(job.graph), job.gpu_options));
  return executor.run(job.inputs);
}

Result<Timings> time_on_gpu(Job job, double seconds) {
  WEFT_ASSIGN(const cuda::Executor executor, cuda::Executor::create(std::move(job.graph), job.gpu_options));
  WEFT_ASSIGN(std::string name, cuda::device_name());
  std::vector<TensorMeta> metas(job.inputs.size());
  std::ranges::transform(job.inputs, metas.begin(), &Tensor::meta);
  WEFT_ASSIGN(const detail::gpu::OwnedStream stream, detail::gpu::make_stream());
  WEFT_ASSIGN(const cuda::Plan plan, executor.prepare(metas));
  WEFT_TRY(plan.upload(job.inputs, stream.get()));
  int replays = 1;
  const auto replay = [&]() -> Status {
    for (int i = 0; i < replays; ++i) WEFT_TRY(plan.launch(stream.get()));
    return detail::gpu::wait_for(stream.get());
  };
  WEFT_TRY(replay());
  WEFT_TRY(plan.check(stream.get()));
  // Each measurement launches the plan repeatedly for about a millisecond, with the inputs already on the GPU, and
  // gives the mean time. The cost of waiting for the stream is then negligible.
  const auto measure = [&]() -> Result<double> {
    WEFT_ASSIGN(const double total, microseconds_of(replay));
    const double each = total / replays;
    replays = static_cast<int>(std::clamp(1000 / each, 1.0, 1000.0));
    return each;
  };
  WEFT_ASSIGN(std::vector<double> times, measure_for(seconds, measure));
  return Timings{std::move(times), plan.allocated_bytes(), 1, std::move(name)};
}

}  // namespace weft::cli

#else

namespace weft::cli {

constexpr std::string_view no_toolkit = "there is no usable GPU: this weft was built without a CUDA toolkit";

Result<std::vector<Tensor>> run_on_gpu(Job) { return unsupported("{}", no_toolkit); }
Result<Timings> time_on_gpu(Job, double) { return unsupported("{}", no_toolkit); }

}  // namespace weft::cli

#endif
