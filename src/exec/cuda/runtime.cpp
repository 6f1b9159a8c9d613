#include "exec/cuda/runtime.hpp"

#include "exec/cuda/kernels/kernels.hpp"
#include "support/memory.hpp"

namespace weft::inline v1 {
namespace detail::gpu {

namespace {

/// Explains why CUDA cannot start, or cannot load weft's kernels.
Error unusable(cudaError_t status) {
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return unsupported("there is no usable GPU: NVIDIA's driver is missing");
  if (status != cudaErrorInsufficientDriver && status != cudaErrorUnsupportedPtxVersion)
    return unsupported("there is no usable GPU: {}", cudaGetErrorString(status));
  const auto version = [](int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); };
  return unsupported("there is no usable GPU: NVIDIA's driver supports CUDA {}, which is too old for weft's CUDA {}",
                     version(driver), version(CUDART_VERSION));
}

}  // namespace

Status check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return {};
  cudaGetLastError();  // Clears the error, which the host's next check would otherwise find.
  return Error{fmt::format("CUDA cannot {}: {}", doing, cudaGetErrorString(status)),
               status == cudaErrorMemoryAllocation ? Error::Kind::out_of_memory : Error::Kind::invalid};
}

Result<Gpu> current_gpu() {
  Gpu gpu;
  if (const cudaError_t status = cudaGetDevice(&gpu.index); status != cudaSuccess) return unusable(status);
  int major = 0;
  WEFT_TRY(check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu.index), "query the GPU"));
  if (major < 8) return unsupported("weft needs a GPU of compute capability 8.0 or later, not {}.x", major);
  WEFT_TRY(
      check(cudaDeviceGetAttribute(&gpu.multiprocessors, cudaDevAttrMultiProcessorCount, gpu.index), "query the GPU"));
  WEFT_TRY(check(cudaDeviceGetAttribute(&gpu.most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.index),
                 "query the GPU"));
  cudaFuncAttributes loaded{};
  if (const cudaError_t status = cudaFuncGetAttributes(&loaded, upload_kernel().function); status != cudaSuccess)
    return unusable(status);
  gpu.is_hopper = loaded.ptxVersion == 90;
  return gpu;
}

Status check_is_current(const Gpu& gpu) {
  int index = 0;
  WEFT_TRY(check(cudaGetDevice(&index), "name the current GPU"));
  if (index != gpu.index) return invalid("this was prepared for GPU {}, but GPU {} is current", gpu.index, index);
  return {};
}

Result<bool> lies_on(const Gpu& gpu, std::span<const std::byte> bytes) {
  if (bytes.empty()) return false;
  cudaPointerAttributes attributes{};
  WEFT_TRY(check(cudaPointerGetAttributes(&attributes, bytes.data()), "tell where memory lies"));
  return attributes.type == cudaMemoryTypeDevice && attributes.device == gpu.index;
}

Status wait_for(cudaStream_t stream) { return check(cudaStreamSynchronize(stream), "finish its work"); }

Status transfer(std::span<const std::byte> from, std::byte* to, cudaStream_t stream) {
  if (!from.empty()) WEFT_TRY(check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, stream), "copy"));
  return wait_for(stream);
}

Result<OwnedStream> make_stream() {
  cudaStream_t stream = nullptr;
  WEFT_TRY(check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream"));
  return OwnedStream(stream, cudaStreamDestroy);
}

Result<OwnedEvent> make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  WEFT_TRY(check(cudaEventCreateWithFlags(&event, flags), "make an event"));
  return OwnedEvent(event, cudaEventDestroy);
}

Result<double> microseconds_of(cudaStream_t stream, int count, FunctionRef<Status()> queue) {
  WEFT_ASSIGN(const OwnedEvent start, make_event());
  WEFT_ASSIGN(const OwnedEvent end, make_event());
  WEFT_TRY(queue());
  WEFT_TRY(check(cudaEventRecord(start.get(), stream), "record an event"));
  for (int i = 0; i < count; ++i) WEFT_TRY(queue());
  WEFT_TRY(check(cudaEventRecord(end.get(), stream), "record an event"));
  WEFT_TRY(wait_for(stream));
  float milliseconds = 0;
  WEFT_TRY(check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read a timer"));
  return 1000.0 * milliseconds / count;
}

Result<bool> is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  WEFT_TRY(check(cudaStreamIsCapturing(stream, &status), "query the stream"));
  return status != cudaStreamCaptureStatusNone;
}

Result<OwnedGraph> capture(cudaStream_t stream, FunctionRef<Status()> queue) {
  WEFT_TRY(check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph"));
  const Status launched = guarded(queue);
  cudaGraph_t graph = nullptr;
  const Status ended = check(cudaStreamEndCapture(stream, &graph), "end a graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  WEFT_TRY(launched);
  WEFT_TRY(ended);
  cudaGraphExec_t ready = nullptr;
  WEFT_TRY(check(cudaGraphInstantiate(&ready, graph, 0), "instantiate a graph"));
  return OwnedGraph(ready, cudaGraphExecDestroy);
}

}  // namespace detail::gpu

Result<std::string> cuda::device_name() {
  WEFT_ASSIGN(const detail::gpu::Gpu gpu, detail::gpu::current_gpu());
  cudaDeviceProp properties{};
  WEFT_TRY(detail::gpu::check(cudaGetDeviceProperties(&properties, gpu.index), "query the GPU"));
  return std::string(properties.name);
}

Result<std::shared_ptr<std::byte>> cuda::allocate(std::size_t size) {
  void* memory = nullptr;
  // At least one byte is allocated, because even empty storages are told apart by their addresses.
  WEFT_TRY(
      detail::gpu::check(cudaMalloc(&memory, std::max<std::size_t>(size, 1)), fmt::format("allocate {} bytes", size)));
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), cudaFree);
}

}  // namespace weft::inline v1
