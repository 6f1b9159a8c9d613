// Products with few results and long sums. The threads of a block divide k among them, because dividing only the
// results would leave most of the GPU idle.
#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int dot_side = shape_of(TileKind::dot).rows, dot_threads = 256;

/// Adds the products for `Count` consecutive values of k. A row beyond the edge repeats the last row, so that no load
/// needs a bounds check.
template <class T, int Count>
__device__ __forceinline__ void add_products(const Tile& tile, int depth, float (&sums)[dot_side][dot_side]) {
  float a[dot_side][Count], w[dot_side][Count];
  const auto load = [&](const cpu::Matrix<const void>& matrix, int row, float(&values)[Count]) {
    const T* const from = element_at<T>(matrix, row, depth);
    if constexpr (Count == 1) {
      values[0] = static_cast<float>(*from);
    } else {
      unpack<T>(*reinterpret_cast<const uint4*>(from), values);
    }
  };
#pragma unroll
  for (int i = 0; i < dot_side; ++i) {
    load(tile.a, min(i, tile.m - 1), a[i]);
    load(tile.w, min(i, tile.n - 1), w[i]);
  }
#pragma unroll
  for (int e = 0; e < Count * dot_side * dot_side; ++e) {
    const int k = e / (dot_side * dot_side), i = e / dot_side % dot_side, j = e % dot_side;
    sums[i][j] = fmaf(a[i][k], w[j][k], sums[i][j]);
  }
}

template <class T>
__global__ __launch_bounds__(dot_threads, 2) void dot_gemm(const Tile* __restrict__ tiles, const void*) {
  constexpr int chunk = 16 / sizeof(T), results = dot_side * dot_side;
  __shared__ float partial[dot_threads / 32][results];
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    index = tile.next;
    const int row = threadIdx.x / dot_side, column = threadIdx.x % dot_side;
    const bool has_result = row < tile.m && column < tile.n;
    await_earlier_kernels();
    const T bias = has_result && tile.bias.data ? *element_at<T>(tile.bias, row, column) : T(0.0F);
    float sums[dot_side][dot_side] = {};
    const int whole =
        has_aligned_rows(tile.a, sizeof(T)) && has_aligned_rows(tile.w, sizeof(T)) ? tile.k / chunk * chunk : 0;
#pragma unroll 2
    for (int k = threadIdx.x * chunk; k < whole; k += dot_threads * chunk) add_products<T, chunk>(tile, k, sums);
#pragma unroll 4
    for (int k = whole + threadIdx.x; k < tile.k; k += dot_threads) add_products<T, 1>(tile, k, sums);

#pragma unroll
    for (int i = 0; i < results; ++i) {
      float sum = sums[i / dot_side][i % dot_side];
      for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(whole_warp, sum, distance);
      if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32][i] = sum;
    }
    __syncthreads();
    if (has_result) {
      float total[1] = {};
      for (const auto& of_warp : partial) total[0] += of_warp[threadIdx.x];
      total[0] = fmaf(tile.alpha, total[0], tile.beta * static_cast<float>(bias));
      activate(tile.activation, total);
      *element_at<T>(tile.c, row, column) = T(total[0]);
    }
    if (index >= 0) __syncthreads();
  }
}

}  // namespace

DeviceKernel dot_gemm_kernel(Arithmetic arithmetic) {
  return describe(arithmetic == Arithmetic::f16    ? dot_gemm<__half>
                  : arithmetic == Arithmetic::bf16 ? dot_gemm<__nv_bfloat16>
                                                   : dot_gemm<float>,
                  dot_threads);
}

}  // namespace weft::inline v1::detail::gpu
