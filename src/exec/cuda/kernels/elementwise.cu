// Copies and pointwise ops, and the kernel that uploads the tables of all the other kernels.
#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

__global__ void deliver(const __grid_constant__ UploadChunk chunk, uint4* to, unsigned size) {
  for (unsigned i = threadIdx.x; i < size / sizeof(uint4); i += blockDim.x)
    to[i] = reinterpret_cast<const uint4*>(chunk.bytes)[i];
}

template <class Item>
__device__ __forceinline__ void copy_items(const Loop& loop, Slice slice) {
  const DeviceView &to = loop.result, &from = loop.operands[0];
  for (std::uint32_t i = threadIdx.x; i < slice.count; i += loop_threads) {
    const std::uint32_t row = (slice.first + i) / loop.length, position = slice.first + i - row * loop.length;
    std::int64_t offsets[2];
    locate(loop, row, {&to, &from}, offsets);
    *in_global(reinterpret_cast<Item*>(to.data + offsets[0] + position * to.step)) =
        *in_global(reinterpret_cast<const Item*>(from.data + offsets[1] + position * from.step));
  }
}

__global__ __launch_bounds__(loop_threads) void copy(const Slice* __restrict__ slices, const Loop* __restrict__ loops) {
  const Slice slice = slices[blockIdx.x];
  const Loop& loop = fetch(loops[slice.loop]);
  const std::uint32_t size = loop.item_size;
  await_earlier_kernels();
  if (size == 1) copy_items<std::uint8_t>(loop, slice);
  if (size == 2) copy_items<std::uint16_t>(loop, slice);
  if (size == 4) copy_items<std::uint32_t>(loop, slice);
  if (size == 8) copy_items<uint2>(loop, slice);
  if (size == 16) copy_items<uint4>(loop, slice);
}

/// Replaces the first argument with the result.
__device__ __forceinline__ void apply(Formula formula, float (&arguments)[4][4]) {
  const auto each = [&](auto expression) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      arguments[0][i] = expression(arguments[0][i], arguments[1][i], arguments[2][i], arguments[3][i]);
  };
#define WEFT_CASE(name, expression) \
  case Formula::name: return each([](float x, float y, float z, float w) -> float { return expression; });
  switch (formula) { WEFT_GPU_FORMULAS(WEFT_CASE) }
#undef WEFT_CASE
}

__global__ __launch_bounds__(loop_threads, 4) void pointwise(const Slice* __restrict__ slices,
                                                             const Loop* __restrict__ loops) {
  const Slice slice = slices[blockIdx.x];
  const Loop& loop = fetch(loops[slice.loop]);
  const std::uint32_t quads = (loop.length + 3) / 4;
  const DeviceView* const operands = loop.operands;
  await_earlier_kernels();
  for (std::uint32_t i = threadIdx.x; i < slice.count; i += loop_threads) {
    const std::uint32_t row = (slice.first + i) / quads;
    const Quad quad = quad_at(loop, 4 * (slice.first + i - row * quads));
    std::int64_t offsets[4];
    locate(loop, row, {operands, operands + 1, operands + 2, &loop.result}, offsets);
    float arguments[4][4];
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      quad.load(operands[a], offsets[a], arguments[a]);
      if (operands[a].element != loop.common) round_to(loop.common, arguments[a]);
    }
    transform(arguments[3], [&](float) { return loop.last_argument; });
    apply(loop.formula, arguments);
    activate(loop.activation, arguments[0]);
    quad.store(loop.result, offsets[3], arguments[0]);
  }
}

}  // namespace

DeviceKernel upload_kernel() { return describe(deliver, 256); }
DeviceKernel copy_kernel() { return describe(copy, loop_threads); }
DeviceKernel pointwise_kernel() { return describe(pointwise, loop_threads); }

}  // namespace weft::inline v1::detail::gpu
