// Products with few rows or few results. A team of threads divides the k of 4 × 4 results among its threads, because
// dividing only the results would leave most of the GPU idle. The smaller the tile, the larger its teams.
#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int smallest_team = 8;

/// Adds the products for `Count` consecutive values of k. A row beyond the edge repeats the last row, so that no load
/// needs a bounds check.
template <class T, int Count>
__device__ __forceinline__ void add_products(const Tile& tile, int top, int left, int depth,
                                             float (&sums)[dot_side][dot_side]) {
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
    load(tile.a, min(top + i, tile.m - 1), a[i]);
    load(tile.w, min(left + i, tile.n - 1), w[i]);
  }
#pragma unroll
  for (int e = 0; e < Count * dot_side * dot_side; ++e) {
    const int k = e / (dot_side * dot_side), i = e / dot_side % dot_side, j = e % dot_side;
    sums[i][j] = fmaf(a[i][k], w[j][k], sums[i][j]);
  }
}

/// The sides of `launch.shape` are powers of two.
template <class T>
__global__ __launch_bounds__(dot_threads, 2) void dot_gemm(const Tile* __restrict__ tiles, const void*,
                                                           LaunchConstants launch) {
  constexpr int chunk = 16 / sizeof(T), results = dot_side * dot_side, most_results_each = results / smallest_team;
  __shared__ __align__(16) float partial[results][dot_threads + 4];
  const int column_bits = __ffs(launch.shape.columns) - 1, column_mask = launch.shape.columns - 1;
  const int team_size = dot_threads * results >> (column_bits + __ffs(launch.shape.rows) - 1);
  const int team = threadIdx.x >> (__ffs(team_size) - 1), place = threadIdx.x & (team_size - 1);
  const int top = (team * dot_side >> column_bits) * dot_side, left = team * dot_side & column_mask;
  for (int index = blockIdx.x; index >= 0;) {
    const bool is_first = index == static_cast<int>(blockIdx.x);
    const Tile tile = tiles[index];
    index = tile.next;
    prefetch_tile(tiles, index);
    const auto for_each_result = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < most_results_each; ++i) {
        const int result = threadIdx.x + i * dot_threads, row = result >> column_bits, column = result & column_mask;
        if (row < tile.m && column < tile.n) visit(i, row, column);
      }
    };
    if (is_first) await_earlier_kernels();
    T bias[most_results_each] = {};
    if (tile.bias.data)
      for_each_result([&](int i, int row, int column) { bias[i] = *element_at<T>(tile.bias, row, column); });
    if (top < tile.m && left < tile.n) {
      float sums[dot_side][dot_side] = {};
      const int whole =
          has_aligned_rows(tile.a, sizeof(T)) && has_aligned_rows(tile.w, sizeof(T)) ? tile.k / chunk * chunk : 0;
#pragma unroll 2
      for (int k = place * chunk; k < whole; k += team_size * chunk) add_products<T, chunk>(tile, top, left, k, sums);
#pragma unroll 4
      for (int k = whole + place; k < tile.k; k += team_size) add_products<T, 1>(tile, top, left, k, sums);
#pragma unroll
      for (int i = 0; i < results; ++i) partial[i][threadIdx.x] = sums[i / dot_side][i % dot_side];
    }
    __syncthreads();
    for_each_result([&](int i, int row, int column) {
      const int owner = ((row / dot_side << column_bits) + column) / dot_side;
      const float* const from = &partial[row % dot_side * dot_side + column % dot_side][owner * team_size];
      float total[1] = {};
#pragma unroll 2
      for (int j = 0; j < team_size; j += 4) {
        const float4 quad = *reinterpret_cast<const float4*>(from + j);
        total[0] += (quad.x + quad.y) + (quad.z + quad.w);
      }
      total[0] = fmaf(tile.alpha, total[0], tile.beta * static_cast<float>(bias[i]));
      activate(tile.activation, total);
      *element_at<T>(tile.c, row, column) = T(total[0]);
    });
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
