// The kernels, as the host sees them. Only this folder needs nvcc.
#pragma once

#include <cstddef>

#include "exec/cuda/loop.hpp"
#include "exec/cuda/routing.hpp"

namespace weft::inline v1::detail::gpu {

struct DeviceKernel {
  const void* function = nullptr;
  int threads = 0, shared_bytes = 0;
  /// How many consecutive blocks form a cluster.
  int cluster_size = 1;
};

// Each GEMM kernel takes two tables, the tiles and the tensor maps of a, w and c, and then the
// `LaunchConstants`. Only Hopper's kernels read the maps.
DeviceKernel dot_gemm_kernel(Arithmetic arithmetic);
/// `all_in_chunks` means that `piece_of` is 16 for every member.
DeviceKernel direct_gemm_kernel(Arithmetic arithmetic, bool all_in_chunks);
DeviceKernel panel_gemm_kernel(Arithmetic arithmetic, int shared_bytes);
DeviceKernel float_gemm_kernel(TileKind kind, bool all_in_chunks);
DeviceKernel mma_gemm_kernel(TileKind kind, Arithmetic arithmetic, bool all_in_chunks, int most_shared_bytes);
/// The kernel's `shared_bytes` leave out the ring and the staging memory, which are sized for each launch.
DeviceKernel hopper_gemm_kernel(TileKind kind, Arithmetic arithmetic, bool w_is_transposed);
/// A variant of `hopper_large` for halves, whose stages have twice the columns of its tiles: 128 or 256.
DeviceKernel gated_gemm_kernel(Arithmetic arithmetic);
inline constexpr int most_stages = 8;
/// The staging memory that a warp needs to store floats without the copy engine.
inline constexpr int float_staging_bytes = 2160;

/// This kernel takes two tables, of which the first holds the members, and then a `Routing`. It may be launched with
/// fewer threads.
DeviceKernel routing_kernel();
/// This kernel takes two empty tables and then a `RowMix`. A thread computes one result, or 16 bytes with `in_chunks`.
DeviceKernel row_mix_kernel(Arithmetic arithmetic, bool in_chunks);
inline constexpr int mix_threads = 128;

/// The first table holds the slices and then the loops, and the second the addresses of the loops' views. The last
/// argument is a `ChainConstants`. The kernel's `shared_bytes` are set for each launch.
DeviceKernel chain_kernel(bool has_products);

/// Bytes that are uploaded as a kernel's argument. Unlike a copy from pageable memory, such an upload never waits, and
/// a CUDA graph that captures the upload holds the bytes themselves.
struct alignas(16) UploadChunk {
  std::byte bytes[32000];
};

/// The kernel that copies a `UploadChunk` into device memory. Its arguments are the chunk, the destination, and the
/// number of bytes, which is an `unsigned` multiple of 16.
DeviceKernel upload_kernel();

}  // namespace weft::inline v1::detail::gpu
