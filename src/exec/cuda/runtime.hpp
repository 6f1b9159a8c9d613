// CUDA's runtime, with errors as values.
#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <string_view>

#include "weft/exec/cuda/device.hpp"

namespace weft::inline v1::detail::gpu {

/// Turns a CUDA error into a `Status`. `doing` completes the message "CUDA cannot …".
Status check(cudaError_t status, std::string_view doing);

struct Gpu {
  int index = 0, multiprocessors = 0;
  /// Whether the GPU runs the code that was built for Hopper. Other GPUs run the code that was built for Ampere.
  bool is_hopper = false;
};

/// Returns the calling thread's current GPU. Fails if weft cannot use that GPU.
Result<Gpu> current_gpu();

/// Fails unless `gpu` is the calling thread's current GPU.
Status check_is_current(const Gpu& gpu);

Status wait_for(cudaStream_t stream);

/// Copies bytes to, from or within the GPU, and waits for the stream to finish.
Status transfer(std::span<const std::byte> from, std::byte* to, cudaStream_t stream);

using OwnedStream = std::shared_ptr<CUstream_st>;

/// Creates a stream that does not synchronise with the default stream.
Result<OwnedStream> make_stream();

}  // namespace weft::inline v1::detail::gpu
