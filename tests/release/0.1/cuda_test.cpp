// exec/cuda/. Without a GPU this shows only that the program compiles and links.
#include <cuda_runtime_api.h>

#include "common.hpp"
#include "weft/exec/cuda/device.hpp"
#include "weft/exec/cuda/executor.hpp"
#include "weft/exec/cuda/gemm.hpp"
#include "weft/ir/builder.hpp"

namespace release {
namespace {

TEST(GpuRelease01, ExecutorAndGemm) {
  if (const Result<std::string> name = cuda::device_name(); !name) GTEST_SKIP() << name.error().message;
  Graph graph(context());
  Builder b(graph);
  const TensorMeta meta = contiguous_tensor(DType::f32, {1, 2});
  const Value x = b.input("x", meta);
  b.output(b.add(x, b.parameter("w", meta, floats({1, 2}))));
  cuda::Executor executor =
      must(cuda::Executor::create(graph, cuda::ExecutorOptions{.allow_tf32 = false, .allow_cublas = false}));
  const std::vector inputs{must(Tensor::copy_of(meta, floats({3, 4})))};
  EXPECT_THAT(must(must(executor.run(inputs))[0].values()), ElementsAre(4, 6));
  EXPECT_THAT(must(must(executor.weight("w")).values()), ElementsAre(1, 2));

  const cuda::Stream stream = nullptr;
  const cuda::Plan plan = must(executor.prepare({&meta, 1}));
  must(plan.upload(inputs, stream));
  must(plan.launch(stream));
  const cuda::DeviceTensor given = plan.inputs()[0], sum = plan.outputs()[0];
  EXPECT_TRUE(sum.meta.sizes == meta.sizes && plan.allocated_bytes() >= 8);

  const std::shared_ptr<std::byte> result = must(cuda::allocate(sizeof(float)));
  const cuda::Gemm gemm{.m = 1,
                        .n = 1,
                        .k = 2,
                        .a = cuda::Matrix<const void>{given.storage.data(), 2, 1},
                        .b = {sum.storage.data(), 1, 1},
                        .bias = {},
                        .c = {result.get(), 1, 1},
                        .alpha = 1,
                        .beta = 1,
                        .activation = cuda::Activation::relu};
  cuda::GroupedGemm group = must(cuda::GroupedGemm::prepare(
      {&gemm, 1}, cuda::GemmOptions{.dtype = DType::f32, .allow_tf32 = false, .allow_cublas = false}));
  const std::shared_ptr<std::byte> workspace = must(cuda::allocate(group.workspace_size()));
  must(group.load({workspace.get(), group.workspace_size()}, stream));
  must(group.run(stream));
  float product = 0;
  ASSERT_EQ(cudaMemcpy(&product, result.get(), sizeof product, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(product, 36);
}

}  // namespace
}  // namespace release
