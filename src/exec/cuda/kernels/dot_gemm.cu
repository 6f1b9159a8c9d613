// Products with few rows or few results. A team of threads divides the k of 4 × 4 results among its threads, because
// dividing only the results would leave most of the GPU idle. The smaller the tile, the larger its teams.
#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int smallest_team = 8;

/// One thread's share of the products for `Rows` × 4 results. A row beyond the edge repeats the last row, so that no
/// load needs a bounds check.
template <class T, int Rows>
class DotShare {
 public:
  __device__ DotShare(const Tile& tile, int top, int left, float (&sums)[dot_side][dot_side])
      : tile_(tile), sums_(sums) {
#pragma unroll
    for (int i = 0; i < lines; ++i)
      starts_[i] = i < Rows ? element_at<T>(tile.a, min(top + i, tile.m - 1), 0)
                            : element_at<T>(tile.w, min(left + i - Rows, tile.n - 1), 0);
  }

  __device__ __forceinline__ void multiply(int place, int team_size) {
    const bool is_aligned = has_aligned_rows(tile_.a, sizeof(T)) && has_aligned_rows(tile_.w, sizeof(T));
    const int whole = is_aligned ? tile_.k / chunk * chunk : 0;
#pragma unroll 2
    for (int k = place * chunk; k < whole; k += team_size * chunk) add_chunk(k);
    if (whole + place < tile_.k) add_elements(whole + place, team_size);
  }

 private:
  static constexpr int chunk = 16 / sizeof(T), lines = Rows + dot_side, at_once = Rows == dot_side ? 5 : 8;

  __device__ __forceinline__ void add_chunk(int k) {
    float values[lines][chunk];
#pragma unroll
    for (int i = 0; i < lines; ++i) unpack<T>(*in_global(reinterpret_cast<const uint4*>(starts_[i] + k)), values[i]);
#pragma unroll
    for (int j = 0; j < chunk; ++j) add_products([&](int i) { return values[i][j]; });
  }

  /// Takes several values of k at a time, so that all their loads are in flight at once.
  __device__ __forceinline__ void add_elements(int k, int spacing) {
    const auto advance = [&](int i, int count) { starts_[i] += count * (i < Rows ? tile_.a : tile_.w).column_stride; };
#pragma unroll
    for (int i = 0; i < lines; ++i) advance(i, k);
#pragma unroll 1
    for (int left = tile_.k - k; left > 0;) {
      float values[at_once][lines];
#pragma unroll
      for (int j = 0; j < at_once; ++j, left -= spacing) {
#pragma unroll
        for (int i = 0; i < lines; advance(i++, spacing))
          values[j][i] = left > 0 ? static_cast<float>(*in_global(starts_[i])) : 0;
      }
#pragma unroll
      for (int j = 0; j < at_once; ++j) add_products([&](int i) { return values[j][i]; });
    }
  }

  template <class ValueOf>
  __device__ __forceinline__ void add_products(ValueOf value_of) {
#pragma unroll
    for (int e = 0; e < Rows * dot_side; ++e) {
      float& sum = sums_[e / dot_side][e % dot_side];
      sum = fmaf(value_of(e / dot_side), value_of(Rows + e % dot_side), sum);
    }
  }

  const Tile& tile_;
  float (&sums_)[dot_side][dot_side];
  /// The rows of a, and then those of w.
  const T* starts_[lines];
};

/// The sides of `launch.shape` are powers of two.
template <class T>
__global__ __launch_bounds__(dot_threads, 2) void dot_gemm(const Tile* __restrict__ tiles, const void*,
                                                           LaunchConstants launch) {
  constexpr int results = dot_side * dot_side, most_results_each = results / smallest_team;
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
      if (tile.m <= 2) {
        DotShare<T, 2>(tile, top, left, sums).multiply(place, team_size);
      } else {
        DotShare<T, dot_side>(tile, top, left, sums).multiply(place, team_size);
      }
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
