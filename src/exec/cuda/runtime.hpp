// CUDA's runtime, with errors as values.
#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <string_view>

#include "weft/exec/cuda/device.hpp"

namespace weft::inline v1::detail::gpu {

/// `doing` completes "CUDA cannot …".
Status check(cudaError_t status, std::string_view doing);

struct Gpu {
  int index = 0, multiprocessors = 0;
  /// It runs the code that was built for Hopper. Other GPUs run that for Ampere.
  bool is_hopper = false;
};

/// That of the calling thread, if weft can use it.
Result<Gpu> current_gpu();

/// An error unless the calling thread is on that GPU.
Status check_is_current(const Gpu& gpu);

Status wait_for(cudaStream_t stream);

/// To, from or on the GPU. It waits for the stream.
Status transfer(std::span<const std::byte> from, std::byte* to, cudaStream_t stream);

using OwnedStream = std::shared_ptr<CUstream_st>;

/// It does not wait for the default stream.
Result<OwnedStream> make_stream();

}  // namespace weft::inline v1::detail::gpu
