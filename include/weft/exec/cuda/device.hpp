// What the CUDA kernels and the CUDA executor share. Link weft::cuda. No header of weft's needs one of CUDA's.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "weft/support/result.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace weft::inline v1::cuda {

/// A `cudaStream_t`.
using Stream = ::CUstream_st*;

/// The name of the calling thread's current GPU, or why weft cannot use one.
Result<std::string> device_name();

/// Memory on that GPU, aligned to 256 bytes and not filled in. If there is too little, the GPU stays usable.
Result<std::shared_ptr<std::byte>> allocate(std::size_t size);

}  // namespace weft::inline v1::cuda
