// Products with a short side or a short k, in halves or TF32. Such products reuse their operands too little to repay a
// pipeline through shared memory, so each warp loads the operands of 32 × 32 results straight into its registers. If a
// tile has fewer such squares than the block has warps, a team of warps divides the k of each square.
#include "exec/cuda/kernels/mma.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

/// One warp's results. The tensor cores do not care which k or which row of w stands where, so both are ordered to let
/// a lane load and store 16 adjacent bytes.
template <class T>
class Square {
 public:
  static constexpr int chunk = 16 / sizeof(T), pitch = direct_side + 4;

  /// Lane 4g + t has rows g, g + 8, g + 16 and g + 24. Returns the column of its sum i, out of eight in each row.
  __device__ static constexpr int column_of(int t, int i) { return adjacent_column<T>(t, i); }
  __device__ static int g() { return threadIdx.x % 32 / 4; }
  __device__ static int t() { return threadIdx.x % 4; }

  __device__ Square(int top, int left) : top_(top), left_(left) {}

  /// Adds the products for the share of k that falls to the warp at `place` in its team. The operands must consist of
  /// aligned chunks.
  __device__ __forceinline__ void multiply_chunks(const Tile& tile, int place, int team) {
    constexpr int run = 4 * chunk;
    const char* from[8];
    int depth = run * place;
    for_each_row(tile, [&](int i, const cpu::Matrix<const void>& matrix, unsigned row) {
      from[i] = static_cast<const char*>(matrix.data) + (depth + t() * chunk) * sizeof(T) +
                std::uint64_t{row} * static_cast<unsigned>(matrix.row_stride * sizeof(T));
    });
#pragma unroll 1
    for (; depth < tile.k; depth += run * team) {
      uint4 rows[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        rows[i] = load_if(depth + t() * chunk < tile.k, from[i]);
        from[i] += run * sizeof(T) * team;
      }
      add_products<4>(rows);
    }
  }

  /// Does the same for any strides and alignment.
  __device__ __forceinline__ void multiply_elements(const Tile& tile, int place, int team) {
    using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
#pragma unroll 1
    for (int depth = 16 * place; depth < tile.k; depth += 16 * team) {
      uint4 rows[8];
      for_each_row(tile, [&](int i, const cpu::Matrix<const void>& matrix, int row) {
        const Bits* from = element_at<Bits>(matrix, row, depth + t());
        std::uint32_t e[4];
#pragma unroll
        for (int j = 0; j < 4; ++j, from += 4 * matrix.column_stride)
          e[j] = depth + t() + 4 * j < tile.k ? *in_global(from) : 0;
        rows[i] = sizeof(T) == 2 ? uint4{e[0] | e[1] << 16, e[2] | e[3] << 16} : uint4{e[0], e[1], e[2], e[3]};
      });
      add_products<sizeof(T)>(rows);
    }
  }

  /// Whether `store` can finish the tile.
  __device__ static bool is_simple(const Tile& tile) {
    return has_aligned_rows(tile.c, sizeof(T)) && tile.n % chunk == 0 && tile.bias.row_stride == 0 &&
           tile.activation <= cpu::Activation::relu;
  }

  /// `bias` is the scaled bias of the square's column that has the lane's index.
  __device__ __forceinline__ void store(const Tile& tile, float bias) const {
    const float least = tile.activation == cpu::Activation::relu ? 0 : -INFINITY;
    float added[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) added[i] = __shfl_sync(whole_warp, bias, column_of(t(), i));
    T* to = static_cast<T*>(tile.c.data) + (top_ + g()) * tile.c.row_stride + left_;
#pragma unroll
    for (int r = 0; r < 4; ++r, to += 8 * tile.c.row_stride) {
      float results[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) results[i] = larger(fmaf(tile.alpha, sum(r, i), added[i]), least);
#pragma unroll
      for (int i = 0; i < 8; i += chunk) {
        const int column = column_of(t(), i);
        store_if(top_ + g() + 8 * r < tile.m && left_ + column < tile.n, to + column, pack<T>(results + i));
      }
    }
  }

  __device__ __forceinline__ void stage(float (&staged)[direct_side][pitch]) const {
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int r = e / 2, i = e % 2 * 4;
      *reinterpret_cast<float4*>(&staged[g() + 8 * r][column_of(t(), i)]) = {sum(r, i), sum(r, i + 1), sum(r, i + 2),
                                                                             sum(r, i + 3)};
    }
  }

  /// Adds up what the team has staged, and stores this warp's share of the rows. A lane takes one column.
  __device__ __forceinline__ void store_staged(const Tile& tile, float bias, const float (*staged)[direct_side][pitch],
                                               int place, int team) const {
    constexpr int batch = 4;
    const int lane = threadIdx.x % 32, rows = left_ + lane < tile.n ? min(tile.m - top_, direct_side) : 0;
#pragma unroll 1
    for (int first = batch * place; first < rows; first += batch * team) {
      float results[batch] = {};
#pragma unroll 2
      for (int part = 0; part < team; ++part) {
#pragma unroll
        for (int r = 0; r < batch; ++r) results[r] += staged[part][first + r][lane];
      }
#pragma unroll
      for (int r = 0; r < batch; ++r) {
        if (tile.bias.row_stride != 0 && first + r < rows)
          bias = tile.beta * static_cast<float>(*element_at<T>(tile.bias, top_ + first + r, left_ + lane));
        results[r] = fmaf(tile.alpha, results[r], bias);
      }
      activate(tile.activation, results);
      T* to = element_at<T>(tile.c, top_ + first, left_ + lane);
#pragma unroll
      for (int r = 0; r < batch; ++r, to += tile.c.row_stride) {
        if (first + r < rows) *in_global(to) = T(results[r]);
      }
    }
  }

 private:
  /// Visits the lane's four rows of a, numbered from 0, and its four rows of w, numbered from 4. A row beyond the
  /// edge repeats the last row.
  template <class Visit>
  __device__ __forceinline__ void for_each_row(const Tile& tile, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(i, tile.a, min(top_ + g() + 8 * i, tile.m - 1));
      visit(4 + i, tile.w, min(left_ + column_of(g() / 2, g() % 2) + column_of(0, 2 * i), tile.n - 1));
    }
  }

  __device__ __forceinline__ float sum(int r, int i) const { return sums_[r / 2][i / 2][r % 2 * 2 + i % 2]; }

  /// Multiplies the first `Words` words of four rows of a by those of four rows of w.
  template <int Words>
  __device__ __forceinline__ void add_products(const uint4 (&rows)[8]) {
    const auto word = [&](int row, int i) {
      const std::uint32_t bits = i == 0 ? rows[row].x : i == 1 ? rows[row].y : i == 2 ? rows[row].z : rows[row].w;
      return rounded_operands<T>(bits);
    };
#pragma unroll
    for (int e = 0; e < 4 * Words; ++e) {
      const int i = e / 8 * 2, r = e / 4 % 2 * 2, j = e % 4;
      multiply_fragments<T>(sums_[r / 2][j], {word(r, i), word(r + 1, i), word(r, i + 1), word(r + 1, i + 1)},
                            word(4 + j, i), word(4 + j, i + 1));
    }
  }

  int top_, left_;
  float sums_[2][4][4] = {};
};

/// The sides of `launch.shape` are powers of two.
template <class T, bool AllInChunks>
__global__ __launch_bounds__(32 * direct_warps, 2) void direct_gemm(const Tile* __restrict__ tiles, const void*,
                                                                    LaunchConstants launch) {
  __shared__ __align__(16) float staged[direct_warps][direct_side][Square<T>::pitch];
  const int column_bits = __ffs(launch.shape.columns / direct_side) - 1;
  const int team = direct_warps >> (column_bits + __ffs(launch.shape.rows / direct_side) - 1);
  const int warp = threadIdx.x / 32, place = warp & (team - 1), own = warp >> (__ffs(team) - 1);
  const int top = (own >> column_bits) * direct_side, left = own * direct_side & (launch.shape.columns - 1);
  const auto meet = [&] { team > 1 ? __syncthreads() : __syncwarp(); };
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    prefetch_tile(tiles, tile.next);
    if (index == static_cast<int>(blockIdx.x)) await_earlier_kernels();
    const bool has_work = top < tile.m && left < tile.n;
    Square<T> square(top, left);
    T bias{};
    if (const int column = left + threadIdx.x % 32; has_work && tile.bias.data && column < tile.n)
      bias = *element_at<T>(tile.bias, 0, column);
    if (has_work) AllInChunks ? square.multiply_chunks(tile, place, team) : square.multiply_elements(tile, place, team);
    // The tile is read again, so that it occupies no registers during the main loop.
    asm volatile("" : "+r"(index));
    const Tile finished = tiles[index];
    index = finished.next;
    const float scaled_bias = finished.beta * static_cast<float>(bias);
    if (team == 1 && Square<T>::is_simple(finished)) {
      if (has_work) square.store(finished, scaled_bias);
      continue;
    }
    square.stage(staged[warp]);
    meet();
    square.store_staged(finished, scaled_bias, staged + warp - place, place, team);
    meet();
  }
}

template <class T>
DeviceKernel direct_gemm_of(bool all_in_chunks) {
  return describe(all_in_chunks ? direct_gemm<T, true> : direct_gemm<T, false>, 32 * direct_warps);
}

}  // namespace

DeviceKernel direct_gemm_kernel(Arithmetic arithmetic, bool all_in_chunks) {
  return arithmetic == Arithmetic::f16    ? direct_gemm_of<__half>(all_in_chunks)
         : arithmetic == Arithmetic::bf16 ? direct_gemm_of<__nv_bfloat16>(all_in_chunks)
                                          : direct_gemm_of<float>(all_in_chunks);
}

}  // namespace weft::inline v1::detail::gpu
