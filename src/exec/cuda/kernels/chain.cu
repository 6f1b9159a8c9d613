// The kernel that runs chains of loops, and the kernel that uploads the tables of all the other kernels.
#include "exec/cuda/kernels/line.cuh"
#include "exec/cuda/kernels/map.cuh"
#include "exec/cuda/kernels/move.cuh"
#include "exec/cuda/kernels/plain.cuh"
#include "exec/cuda/kernels/product.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

__global__ void deliver(const __grid_constant__ UploadChunk chunk, uint4* to, unsigned size) {
  for (unsigned i = threadIdx.x; i < size / sizeof(uint4); i += blockDim.x)
    to[i] = reinterpret_cast<const uint4*>(chunk.bytes)[i];
}

extern __shared__ uint4 block_memory[];

__device__ __forceinline__ DeviceLoop* block_loops() { return reinterpret_cast<DeviceLoop*>(block_memory); }

template <class T, bool HasProducts>
__device__ __forceinline__ void run_plain(const DeviceLoop& loop, float* staged) {
  const PlainForm form = loop.form;
  if (form == PlainForm::map) return run_plain_map<T>(loop);
  if (form == PlainForm::norm) return run_plain_norm<T>(loop);
  if (HasProducts && form == PlainForm::dots) return run_plain_dots<T>(loop, staged);
  form == PlainForm::softmax ? run_plain_softmax<T>(loop) : run_plain_columns<T>(loop);
}

/// All kinds of loop are inlined, since a call would save registers in local memory, which costs more than a short
/// loop.
template <bool HasProducts>
__device__ __forceinline__ void run_loop(const DeviceLoop& loop, float* staged, const ChainConstants& launch) {
  if (launch.is_aligned && loop.form != PlainForm::none) {
    const Element element = loop.views[0].element;
    if (element == Element::bf16) return run_plain<__nv_bfloat16, HasProducts>(loop, staged);
    return element == Element::f16 ? run_plain<__half, HasProducts>(loop, staged)
                                   : run_plain<float, HasProducts>(loop, staged);
  }
  const LoopKind kind = loop.arguments.kind;
  if (kind == LoopKind::copy && loop.arguments.arity == 0) return run_copy(loop);
  if (HasProducts && kind == LoopKind::product) {
    const Arithmetic arithmetic = loop.arguments.arithmetic;
    if (arithmetic == Arithmetic::bf16) return run_product<__nv_bfloat16, true>(loop, staged, launch.is_aligned);
    if (arithmetic == Arithmetic::f16) return run_product<__half, true>(loop, staged, launch.is_aligned);
    if (arithmetic == Arithmetic::tf32) return run_product<float, true>(loop, staged, false);
    return run_product<float, false>(loop, staged, false);
  }

  if (kind == LoopKind::map) return run_map(loop);
  if (kind == LoopKind::lines) return run_lines(loop);
  if (kind == LoopKind::integer_map) return run_integer_map(loop, launch.faults);
  kind == LoopKind::sort ? run_sort(loop) : run_move(loop, launch.faults);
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

template <bool HasProducts>
__global__ __launch_bounds__(chain_threads,
                             resident_chain_blocks(HasProducts)) void chains(const uint4* __restrict__ table,
                                                                             std::byte* const* __restrict__ addresses,
                                                                             ChainConstants launch) {
  const Slice slice = reinterpret_cast<const Slice*>(table)[blockIdx.x];
  const int loop_count = slice.loop_count;
  // Each of the first threads looks after one view.
  const bool has_view = threadIdx.x < slice.loop_count * loop_views;
  std::byte* const start = has_view ? addresses[slice.addresses + threadIdx.x] : nullptr;
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < slice.loop_count * (sizeof(DeviceLoop) / 16); i += chain_threads)
    block_memory[i] = table[slice.loops + i];
  __syncthreads();
#pragma unroll 1
  for (std::uint32_t tile = 0; tile < slice.tile_count; ++tile) {
    if (has_view)
      place_view(block_loops()[threadIdx.x / loop_views].views[threadIdx.x % loop_views], start, slice,
                 slice.first_tile + tile);
    __syncthreads();
    if (tile == 0) launch.is_independent ? start_beside_previous_kernel() : await_earlier_kernels();
#pragma unroll 1
    for (int i = 0; i < loop_count; ++i) {
      run_loop<HasProducts>(block_loops()[i], reinterpret_cast<float*>(block_loops() + loop_count), launch);
      __syncthreads();
    }
  }
  // The next kernel waits only for this one, which must therefore outlast the previous one.
  if (launch.is_independent) await_earlier_kernels();
}

}  // namespace

DeviceKernel upload_kernel() { return describe(deliver, 256); }

DeviceKernel chain_kernel(bool has_products) {
  return describe(has_products ? chains<true> : chains<false>, chain_threads);
}

}  // namespace weft::inline v1::detail::gpu
