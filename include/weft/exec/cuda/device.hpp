// Streams and GPU memory, which both the CUDA kernels and the CUDA executor use. Link `weft::cuda` to use this header.
// None of weft's public headers needs a CUDA header.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "weft/support/result.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace weft::inline v1::cuda {

/// The same type as `cudaStream_t`.
using Stream = ::CUstream_st*;

/// Returns the name of the calling thread's current GPU, or an error that says why weft cannot use a GPU.
Result<std::string> device_name();

/// Allocates `size` uninitialised bytes on the current GPU, aligned to 256 bytes. If the GPU has too little memory, the
/// call fails and the GPU stays usable.
Result<std::shared_ptr<std::byte>> allocate(std::size_t size);

}  // namespace weft::inline v1::cuda
