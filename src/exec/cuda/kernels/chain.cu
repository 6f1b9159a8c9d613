// The kernel that runs chains of loops, and the kernel that uploads the tables of all the other kernels.
#include "exec/cuda/kernels/line.cuh"
#include "exec/cuda/kernels/map.cuh"
#include "exec/cuda/kernels/move.cuh"
#include "exec/cuda/kernels/product.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

__global__ void deliver(const __grid_constant__ UploadChunk chunk, uint4* to, unsigned size) {
  for (unsigned i = threadIdx.x; i < size / sizeof(uint4); i += blockDim.x)
    to[i] = reinterpret_cast<const uint4*>(chunk.bytes)[i];
}

extern __shared__ uint4 block_memory[];

__device__ __forceinline__ DeviceLoop* block_loops() { return reinterpret_cast<DeviceLoop*>(block_memory); }

/// Each kind of loop is a function of its own, so that the kinds do not compete for registers.
template <LoopKind Kind>
__device__ __noinline__ void run(int index, Faults* faults) {
  const DeviceLoop& loop = block_loops()[index];
  if constexpr (Kind == LoopKind::map) run_map(loop);
  if constexpr (Kind == LoopKind::integer_map) run_integer_map(loop, faults);
  if constexpr (Kind == LoopKind::copy) run_move(loop, faults);
  if constexpr (Kind == LoopKind::lines) run_lines(loop);
  if constexpr (Kind == LoopKind::sort) run_sort(loop);
}

template <class T, bool UsesTensorCores = true>
__device__ __noinline__ void multiply(int index, int loop_count) {
  run_product<T, UsesTensorCores>(block_loops()[index], reinterpret_cast<float*>(block_loops() + loop_count));
}

/// Gives a view the address of one tile. `start` is the address of the first tile, for a view in global memory.
__device__ __forceinline__ void place_view(DeviceView& view, std::byte* start, const Slice& slice, std::uint32_t tile) {
#pragma unroll
  for (int axis = 0; axis < most_chain_axes; ++axis) {
    const std::uint32_t rest = tile < slice.grid[axis] ? 0 : tile / slice.grid[axis];
    start += (tile - rest * slice.grid[axis]) * view.tile_strides[axis];
    tile = rest;
  }
  view.data = view.home == Home::shared ? reinterpret_cast<std::byte*>(block_memory) + view.shared_offset : start;
}

/// Brings the weights of all loops into the cache at once, so that each loop does not wait for its own.
__device__ __forceinline__ void prefetch_views(int loop_count, int dev) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int first = 0; first < loop_count * loop_views; first += 32) {
    const auto view_at = [&](int i) -> const DeviceView& {
      return block_loops()[i / loop_views].views[i % loop_views];
    };
    unsigned wanted =
        __ballot_sync(whole_warp, first + lane < loop_count * loop_views && view_at(first + lane).prefetched > 0);
#pragma unroll 1
    for (; wanted != 0; wanted &= wanted - 1) {
      const DeviceView& view = view_at(first + __ffs(wanted) - 1);
      const std::byte* const start = view.data;
      const std::uint32_t size = view.prefetched;
      if (dev == 1) {
        for (std::uint32_t at = 128 * threadIdx.x; at < size; at += 128 * blockDim.x) prefetch(start + at);
      } else if (dev == 2) {
        for (std::uint32_t at = 32 * threadIdx.x; at < size; at += 32 * blockDim.x) prefetch(start + at);
      } else if (dev == 3) {
        __shared__ std::uint32_t sink[32];
        for (std::uint32_t at = 32 * threadIdx.x; at + 4 <= size; at += 32 * blockDim.x) touch(sink + lane, start + at);
      }
    }
  }
}

template <bool HasProducts>
__global__ __launch_bounds__(HasProducts ? 512 : 256,
                             HasProducts ? 1 : 3) void chains(const uint4* __restrict__ table,
                                                              std::byte* const* __restrict__ addresses,
                                                              ChainConstants launch) {
  const Slice slice = reinterpret_cast<const Slice*>(table)[blockIdx.x];
  const int loop_count = slice.loop_count;
  // Each of the first threads looks after one view.
  const bool has_view = threadIdx.x < slice.loop_count * loop_views;
  std::byte* const start = has_view ? addresses[slice.addresses + threadIdx.x] : nullptr;
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < slice.loop_count * (sizeof(DeviceLoop) / 16); i += blockDim.x)
    block_memory[i] = table[slice.loops + i];
  __syncthreads();
#pragma unroll 1
  for (std::uint32_t tile = 0; tile < slice.tile_count; ++tile) {
    if (has_view)
      place_view(block_loops()[threadIdx.x / loop_views].views[threadIdx.x % loop_views], start, slice,
                 slice.first_tile + tile);
    __syncthreads();
    if (tile == 0) {
      launch.is_independent ? start_beside_previous_kernel() : await_earlier_kernels();
      if (launch.dev) prefetch_views(loop_count, launch.dev);
    }
#pragma unroll 1
    for (int i = 0; i < loop_count; ++i) {
      const LoopArguments& arguments = block_loops()[i].arguments;
      switch (arguments.kind) {
        case LoopKind::map: run<LoopKind::map>(i, launch.faults); break;
        case LoopKind::integer_map: run<LoopKind::integer_map>(i, launch.faults); break;
        case LoopKind::lines: run<LoopKind::lines>(i, launch.faults); break;
        case LoopKind::sort: run<LoopKind::sort>(i, launch.faults); break;
        case LoopKind::product:
          if constexpr (HasProducts) {
            arguments.arithmetic == Arithmetic::bf16   ? multiply<__nv_bfloat16>(i, loop_count)
            : arguments.arithmetic == Arithmetic::f16  ? multiply<__half>(i, loop_count)
            : arguments.arithmetic == Arithmetic::tf32 ? multiply<float>(i, loop_count)
                                                       : multiply<float, false>(i, loop_count);
          }
          break;
        default: run<LoopKind::copy>(i, launch.faults);
      }
      __syncthreads();
    }
  }
  // The next kernel waits only for this one, which must therefore outlast the previous one.
  if (launch.is_independent) await_earlier_kernels();
}

}  // namespace

DeviceKernel upload_kernel() { return describe(deliver, 256); }

DeviceKernel chain_kernel(bool has_products) { return describe(has_products ? chains<true> : chains<false>, 256); }

}  // namespace weft::inline v1::detail::gpu
