// Compiles the manual's code blocks that are in no example. See docs.cmake.
#include "support/support.hpp"
#include "weft/exec/cuda/executor.hpp"
#include "weft/exec/cuda/experts.hpp"
#include "weft/exec/cuda/gemm.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::test {

// The next three functions are only compiled. The tests in cuda/ make the same calls on a GPU.

inline Status run_on_gpu(const Graph& graph, std::span<const Tensor> inputs, std::span<const TensorMeta> input_metas,
                         cuda::Stream stream) {
  WEFT_ASSIGN(weft::cuda::Executor executor, weft::cuda::Executor::create(graph));
  WEFT_ASSIGN(std::vector<weft::Tensor> outputs, executor.run(inputs));  // From and to host memory.

  // For tensors that stay on the GPU. A launch reads plan.inputs(), and does not wait.
  WEFT_ASSIGN(weft::cuda::Plan plan, executor.prepare(input_metas));
  return plan.launch(stream);
}

inline Status launch_on_gpu(cuda::Executor& executor, std::span<const cuda::DeviceTensor> device_inputs,
                            cuda::Stream stream, cuda::Allocator allocate) {
  // `allocate` takes a size, and returns GPU memory that work on `stream` may use.
  WEFT_ASSIGN(std::vector<weft::cuda::DeviceTensor> results, executor.launch(device_inputs, stream, allocate));
  return {};
}

inline Status multiply_on_gpu(std::int64_t m, std::int64_t n, std::int64_t k, const void* x, const void* w,
                              const void* bias, void* y, std::span<std::byte> workspace, cuda::Stream stream) {
  // y = relu(x wᵀ + bias), as one member of a group
  cuda::Gemm linear{.m = m,
                    .n = n,
                    .k = k,
                    .a = {x, k, 1},
                    .b = {w, 1, k},
                    .bias = {bias, 0, 1},
                    .c = {y, n, 1},
                    .activation = cuda::Activation::relu};
  WEFT_ASSIGN(auto group, cuda::GroupedGemm::prepare({&linear, 1}, {.dtype = DType::bf16}));
  WEFT_TRY(group.load(workspace, stream));  // Once, into group.workspace_size() bytes on the GPU.
  return group.run(stream);
}

inline Result<cuda::GroupedGemm> prepare_expert_layer(std::int64_t tokens, const void* x, const void* ids,
                                                      const void* weights, const void* gate_up, const void* down,
                                                      void* y) {
  const cuda::ExpertLayer layer{.tokens = tokens,
                                .experts = 128,
                                .choices = 8,
                                .hidden = 2048,
                                .inner = 768,
                                .x = x,
                                .ids = ids,          // i64[tokens, 8]
                                .weights = weights,  // f32[tokens, 8]
                                .gate_up = gate_up,  // [128, 2 * 768, 2048]
                                .down = down,        // [128, 2048, 768]
                                .y = y};
  WEFT_ASSIGN(auto experts, cuda::prepare_experts(layer, {.dtype = DType::bf16}));
  return experts;
}

namespace {

Result<std::vector<Tensor>> run_on_threads(const Graph& graph, const std::vector<Tensor>& inputs) {
  weft::ThreadPool pool;
  WEFT_ASSIGN(weft::Executor executor, weft::Executor::create(graph, {.parallel = &pool}));
  WEFT_ASSIGN(std::vector<weft::Tensor> outputs, executor.run(inputs));
  return outputs;
}

TEST(Manual, RunsAGraph) {
  const Tensor input = must(Tensor::from_values({DType::f32, {2}}, std::array{-1.0, 2.0}));
  const Graph graph = graph_of("input %x: f32[2] %y = aten.relu(%x) output %y");
  EXPECT_THAT(must(must(run_on_threads(graph, {input}))[0].values()), ElementsAre(0, 2));
}

TEST(Manual, CallsTheKernelsAlone) {
  constexpr std::int64_t m = 1, n = 2, k = 3;
  const float x[] = {1, 2, 3}, w[] = {1, 1, 1, -1, -1, -1}, bias[] = {4, 5};
  float y[n] = {};
  ThreadPool threads;
  const Tensor panels = must(Tensor::allocate({DType::f32, {cpu::packed_size(k, n)}}));
  auto* const packed = reinterpret_cast<float*>(panels.storage().data());
  std::vector<std::byte> memory(cpu::workspace_size(threads.concurrency()));

  // y = relu(x wᵀ + bias), as one member of a group
  cpu::Gemm linear{.m = m,
                   .n = n,
                   .k = k,
                   .a = {x, k, 1},
                   .b = {w, 1, k},
                   .bias = {bias, 0, 1},
                   .c = {y, n, 1},
                   .activation = cpu::Activation::relu};
  cpu::pack(linear.b, k, n, packed);  // Optional, into cpu::packed_size(k, n) floats.
  linear.packed_b = packed;
  cpu::grouped_gemm({&linear, 1}, {.parallel = &threads, .workspace = memory});
  EXPECT_THAT(y, ElementsAre(10, 0));
}

}  // namespace
}  // namespace weft::test
