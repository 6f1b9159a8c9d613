// The short epilogue of Hopper's kernels, for a bias that is the same for all rows and no activation but relu. The copy
// engine (TMA) stores the results, while the warp goes on to its next tile.
#pragma once

#include "exec/cuda/kernels/hopper.cuh"

namespace weft::inline v1::detail::gpu {

/// Belongs to one warp, whose staging memory holds one or two pairs of patches.
class ResultCopier {
 public:
  __device__ ResultCopier(std::byte* staging, const TensorMaps* maps, const LaunchConstants& launch)
      : pair_(shared_address(staging)), maps_(maps), launch_(launch) {}

  /// Stores the 16 rows of the tile that begin at `row`.
  template <class T, int Count>
  __device__ __forceinline__ void copy(const Tile& tile, int row, const float (&sums)[Count],
                                       const BiasPair<T> (&bias)[Count / 32]) {
    constexpr int width = box_row_bytes / sizeof(T);
    const bool has_two_pairs = launch_.staging_bytes > 2 * patch_bytes;
#pragma unroll
    for (int column = 0; column < 2 * Count; column += 2 * width) {
      if (column >= tile.n) break;
      const bool has_second = column + width < tile.n;
      const std::uint32_t to = pair_ + (is_second_pair_ ? 2 * patch_bytes : 0);
      has_two_pairs ? await_stores<1>() : await_stores<0>();
      __syncwarp();
      stage<T>(tile, column, sums, bias[column / box_side], to);
      if (has_second) stage<T>(tile, column + width, sums, bias[(column + width) / box_side], to + patch_bytes);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      if (elect_one_lane()) {
        const TensorMap& c = maps_[tile.maps].c;
        c.store(to, tile.column + column, tile.row + row, tile.c_place);
        if (has_second) c.store(to + patch_bytes, tile.column + column + width, tile.row + row, tile.c_place);
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
      }
      is_second_pair_ ^= has_two_pairs;
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }

  /// Writes the results for the 128 bytes of each row that begin at `column` to the patch at `to`.
  template <class T>
  __device__ __forceinline__ static void stage(const Tile& tile, int column, const float* sums, BiasPair<T> bias,
                                               std::uint32_t to) {
    const float least = tile.activation == cpu::Activation::relu ? 0 : -INFINITY;
    const float2 own = bias.times(tile.beta);
    // Returns the lane's two results in its upper row and then in its lower row, out of eight columns.
    const auto results = [&](int first) {
      const int holder = first % box_side / 2 + lane() % 4;
      const float x = __shfl_sync(whole_warp, own.x, holder), y = __shfl_sync(whole_warp, own.y, holder);
      const float* const four = sums + first / 2;
      return float4{fmaf(tile.alpha, four[0], x), fmaf(tile.alpha, four[1], y), fmaf(tile.alpha, four[2], x),
                    fmaf(tile.alpha, four[3], y)};
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        const float4 v = results(column + 8 * i);
        asm volatile("st.shared.v2.f32 [%0], {%1, %2}; st.shared.v2.f32 [%0 + %5], {%3, %4};" ::"r"(
                         to + (swizzled(lane() / 4, lane() % 4 / 2) ^ 32 * i) + lane() % 2 * 8),
                     "f"(larger(v.x, least)), "f"(larger(v.y, least)), "f"(larger(v.z, least)), "f"(larger(v.w, least)),
                     "n"(8 * box_row_bytes));
      } else {
        const float4 u = results(column + 16 * i), v = results(column + 16 * i + 8);
        const auto rounded = [&](float x, float y) { return larger_of_pairs<T>(pack<T>(x, y), pack<T>(least, least)); };
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         to + (swizzled(lane() % 16, lane() / 16) ^ 32 * i)),
                     "r"(rounded(u.x, u.y)), "r"(rounded(u.z, u.w)), "r"(rounded(v.x, v.y)), "r"(rounded(v.z, v.w)));
      }
    }
  }

  std::uint32_t pair_;
  const TensorMaps* maps_;
  const LaunchConstants& launch_;
  bool is_second_pair_ = false;
};

}  // namespace weft::inline v1::detail::gpu
