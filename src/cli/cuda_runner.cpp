#include "cli/runner.hpp"

#ifdef WEFT_HAS_CUDA
#include <algorithm>

#include "exec/cuda/runtime.hpp"

namespace weft::cli {
namespace {

class CudaRunner final : public Runner {
 public:
  CudaRunner(cuda::Executor executor, std::vector<Tensor> inputs, std::string name)
      : executor_(std::move(executor)), inputs_(std::move(inputs)), name_(std::move(name)) {}

  Result<std::vector<Tensor>> run() override { return executor_.run(inputs_); }

  /// Launches the plan repeatedly for about a millisecond, with the inputs already on the GPU, and returns the mean
  /// time. The cost of waiting for the stream is then negligible.
  Result<double> time() override {
    if (!plan_) WEFT_TRY(prepare());
    WEFT_ASSIGN(const double total, microseconds_of([&]() -> Status {
                  for (int i = 0; i < replays_; ++i) WEFT_TRY(plan_->launch(stream_.get()));
                  return detail::gpu::wait_for(stream_.get());
                }));
    const double each = total / replays_;
    replays_ = static_cast<int>(std::clamp(1000 / each, 1.0, 1000.0));
    return each;
  }

  std::size_t allocated_bytes() const override { return plan_->allocated_bytes(); }
  int threads() const override { return 1; }
  std::string device() const override { return name_; }

 private:
  Status prepare() {
    std::vector<TensorMeta> metas;
    metas.reserve(inputs_.size());
    for (const Tensor& input : inputs_) metas.push_back(input.meta());
    WEFT_ASSIGN(stream_, detail::gpu::make_stream());
    WEFT_ASSIGN(plan_, executor_.prepare(metas));
    WEFT_TRY(plan_->upload(inputs_, stream_.get()));
    WEFT_TRY(plan_->launch(stream_.get()));
    return detail::gpu::wait_for(stream_.get());
  }

  cuda::Executor executor_;
  std::vector<Tensor> inputs_;
  std::string name_;
  detail::gpu::OwnedStream stream_;
  std::optional<cuda::Plan> plan_;
  int replays_ = 1;
};

}  // namespace

Result<std::unique_ptr<Runner>> cuda_runner(Graph graph, std::vector<Tensor> inputs, cuda::ExecutorOptions options) {
  WEFT_ASSIGN(cuda::Executor executor, cuda::Executor::create(std::move(graph), options));
  WEFT_ASSIGN(std::string name, cuda::device_name());
  return std::make_unique<CudaRunner>(std::move(executor), std::move(inputs), std::move(name));
}

}  // namespace weft::cli

#else

namespace weft::cli {

Result<std::unique_ptr<Runner>> cuda_runner(Graph, std::vector<Tensor>, cuda::ExecutorOptions) {
  return unsupported("there is no usable GPU: this weft was built without a CUDA toolkit");
}

}  // namespace weft::cli

#endif
