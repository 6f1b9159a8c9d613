#pragma once

#include "exec/cuda/runtime.hpp"
#include "support/support.hpp"

namespace weft::test {

/// A fixture whose tests are skipped if there is no GPU.
class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    const Result<std::string> name = cuda::device_name();
    if (!name) GTEST_SKIP() << name.error().message;
    stream_ = must(detail::gpu::make_stream());
  }

  cudaStream_t stream() const { return stream_.get(); }

  /// Captures the work that `queue` puts on the stream as a CUDA graph, and launches the graph. Capturing fails if
  /// `queue` allocates or waits.
  void replay(FunctionRef<void()> queue) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal), cudaSuccess);
    queue();
    ASSERT_EQ(cudaStreamEndCapture(stream(), &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiate(&ready, graph, 0), cudaSuccess);
    EXPECT_EQ(cudaGraphLaunch(ready, stream()), cudaSuccess);
    must(detail::gpu::wait_for(stream()));
    EXPECT_EQ(cudaGraphExecDestroy(ready), cudaSuccess);
    EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  }

 private:
  detail::gpu::OwnedStream stream_;
};

}  // namespace weft::test
