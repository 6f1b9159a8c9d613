// CUDA's runtime, with errors as values.
#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <string_view>

#include "weft/exec/cuda/device.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1::detail::gpu {

/// The alignment of every allocation and of every table.
inline constexpr std::size_t memory_alignment = 256;

constexpr std::size_t aligned_size(std::size_t size) {
  return (size + memory_alignment - 1) / memory_alignment * memory_alignment;
}

/// Turns a CUDA error into a `Status`. `doing` completes the message "CUDA cannot …".
Status check(cudaError_t status, std::string_view doing);

struct Gpu {
  int index = 0, multiprocessors = 0;
  /// Whether the GPU runs the code that was built for Hopper. All other code uses only Ampere's instructions.
  bool is_hopper = false;
  /// The shared memory that one block may have.
  int most_shared_bytes = 0;
};

/// Returns the calling thread's current GPU. Fails if weft cannot use that GPU.
Result<Gpu> current_gpu();

/// Fails unless `gpu` is the calling thread's current GPU.
Status check_is_current(const Gpu& gpu);

/// Whether the bytes are in the memory of `gpu`.
Result<bool> lies_on(const Gpu& gpu, std::span<const std::byte> bytes);

Status wait_for(cudaStream_t stream);

/// Copies bytes to, from or within the GPU, and waits for the stream to finish.
Status transfer(std::span<const std::byte> from, std::byte* to, cudaStream_t stream);

using OwnedStream = std::shared_ptr<CUstream_st>;

/// Creates a stream that does not synchronise with the default stream.
Result<OwnedStream> make_stream();

using OwnedEvent = std::shared_ptr<CUevent_st>;

Result<OwnedEvent> make_event(unsigned flags = cudaEventDefault);

/// Returns the mean time on the GPU of the work that `queue` puts on `stream`. One run that is not timed keeps the GPU
/// busy while the first of the `count` timed runs is queued.
Result<double> microseconds_of(cudaStream_t stream, int count, FunctionRef<Status()> queue);

Result<bool> is_capturing(cudaStream_t stream);

/// While any thread captures a stream, CUDA by default refuses calls such as `cudaMalloc`, and spoils the capture. This
/// scope allows such calls, for state that no replay needs to make again: cuBLASLt's handle, for example.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

using OwnedGraph = std::shared_ptr<CUgraphExec_st>;

/// Returns a CUDA graph of the work that `queue` puts on `stream`. The work is not run.
Result<OwnedGraph> capture(cudaStream_t stream, FunctionRef<Status()> queue);

}  // namespace weft::inline v1::detail::gpu
