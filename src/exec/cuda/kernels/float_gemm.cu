// Products in f32 on the CUDA cores. Operands are transposed on their way into shared memory, which holds one line for
// each k, with an element from each row. Each even row trades places with the next one. A sum and the element of w that
// it needs then lie in registers of different banks, which a multiplication can read in one cycle.
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/split.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int float_stages = 2, step_depth = 16;

/// The distance between lines in shared memory. The padding spreads eight lines over all banks.
template <int Side>
constexpr int pitch = Side + 4;

/// Fetches an operand's next step into registers, and stores the step in shared memory once that memory is free. This
/// loader works for any strides and alignment: adjacent threads take adjacent elements, whether the operand is
/// row-major or column-major.
template <int Side, int Threads>
class ElementLoader {
 public:
  __device__ ElementLoader(const cpu::Matrix<const void>& matrix, int rows)
      : row_step_(matrix.row_stride * spacing), depth_step_(matrix.column_stride * run) {
    const bool is_transposed = matrix.row_stride == 1 && matrix.column_stride != 1;
    const int row = is_transposed ? threadIdx.x % spacing : threadIdx.x / run;
    own_k_ = is_transposed ? threadIdx.x / spacing : threadIdx.x % run;
    from_ = element_at<float>(matrix, row, own_k_);
    place_ = own_k_ * pitch<Side> + (row ^ 1);
    rows_ = rows - row;
  }

  __device__ __forceinline__ void fetch(int k, int depth) {
#pragma unroll
    for (int i = 0; i < step_depth / run; ++i, from_ += depth_step_) {
      const float* from = from_;
      const int rows = k + i * run + own_k_ < depth ? rows_ : 0;
#pragma unroll
      for (int r = 0; r < count; ++r, from += row_step_) held_[i][r] = load_float_if(r * spacing < rows, from);
    }
  }

  /// Returns the line of the step's k that is number i in its quad.
  __device__ static int line_of(int quad, int i) { return 4 * quad + i; }

  __device__ __forceinline__ void put(float* lines) const {
#pragma unroll
    for (int i = 0; i < step_depth / run; ++i) {
#pragma unroll
      for (int r = 0; r < count; ++r) lines[place_ + i * run * pitch<Side> + r * spacing] = held_[i][r];
    }
  }

 private:
  static constexpr int run = 8, spacing = Threads / run, count = Side / spacing;

  const float* from_;
  std::int64_t row_step_, depth_step_;
  int own_k_, place_, rows_;
  float held_[step_depth / run][count];
};

/// Like `ElementLoader`, but only for aligned rows. It loads four elements at a time, at a third of the cost.
template <int Side, int Threads>
class QuadLoader {
 public:
  __device__ QuadLoader(const cpu::Matrix<const void>& matrix, int rows)
      : from_(element_at<float>(matrix, row(), own_k())), row_step_(matrix.row_stride * spacing), rows_(rows - row()) {}

  __device__ __forceinline__ void fetch(int k, int depth) {
    const float* from = from_;
    const int rows = k + own_k() < depth ? rows_ : 0;
#pragma unroll
    for (int i = 0; i < count; ++i, from += row_step_) held_[i] = load_if(i * spacing < rows, from);
    from_ += step_depth;
  }

  /// The lines may be stored in any order, and this order makes the lanes write different banks.
  __device__ static int line_of(int quad, int i) { return 2 * quad + i % 2 + i / 2 * 8; }

  __device__ __forceinline__ void put(float* lines) const {
    auto* const to = reinterpret_cast<std::uint32_t*>(lines) + own_k() / 2 * pitch<Side> + (row() ^ 1);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      to[i * spacing] = held_[i].x;
      to[i * spacing + pitch<Side>] = held_[i].y;
      to[i * spacing + 8 * pitch<Side>] = held_[i].z;
      to[i * spacing + 9 * pitch<Side>] = held_[i].w;
    }
  }

 private:
  static constexpr int per_row = step_depth / 4, spacing = Threads / per_row, count = Side / spacing;

  __device__ static int row() { return threadIdx.x / per_row; }
  __device__ static int own_k() { return threadIdx.x % per_row * 4; }

  const float* from_;
  std::int64_t row_step_;
  int rows_;
  uint4 held_[count];
};

/// The sums of one warp: up to `MostPatches` patches of 16 rows, one below the other. In each patch, a lane has four
/// rows, and in each row four columns out of the first 32 and up to four out of the rest.
template <int Side, int MostPatches>
class WarpSums {
 public:
  __device__ explicit WarpSums(const Tile& tile) : share_(float_share_of(tile.m, tile.n, MostPatches)) {
    // The compiler keeps the result of a shuffle, and all that follows from it, in the warp's own registers.
    const int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0), down = float_warps >> share_.across_bits;
    top = (warp & (down - 1)) * patch_rows * share_.patches;
    left = (warp >> (2 - share_.across_bits)) * 8 * share_.width;
  }

  /// Adds the products of a step, of which `depth` values of k exist.
  template <class Loader>
  __device__ __forceinline__ void multiply(const float* a, const float* w, int depth) {
    a += top + own_row(), w += left;
    if (share_.patches == MostPatches && share_.width == 8 && depth > step_depth - 4) [[likely]] {
#pragma unroll
      for (int k = 0; k < step_depth; ++k) add_line<MostPatches, 8>(a + k * pitch<Side>, w + k * pitch<Side>);
    } else {
      multiply_part<Loader, MostPatches, 8>(a, w, min((depth + 3) / 4, step_depth / 4));
    }
  }

  __device__ __forceinline__ void store(const Tile& tile, float* staged, float (&bias)[4]) const {
    const int rest = share_.width - 4;
#pragma unroll
    for (int i = 0; i < 4 * MostPatches; ++i) {
      float* const row = staged + (i / 4 * patch_rows + own_row() + i % 4) * staging_pitch;
      const float* const own = sums[i / 4] + i % 4 * 8;
      *reinterpret_cast<float4*>(row + 4 * own_column()) = {own[0], own[1], own[2], own[3]};
      if (rest == 4) *reinterpret_cast<float4*>(row + 32 + 4 * own_column()) = {own[4], own[5], own[6], own[7]};
      if (rest == 2) *reinterpret_cast<float2*>(row + 32 + 2 * own_column()) = {own[4], own[5]};
    }
    __syncwarp();
    finish_rows(up_to_own_end(tile), top, patch_rows * share_.patches, left, staged, bias);
  }

  __device__ void fetch_bias(const Tile& tile, float (&bias)[4]) const {
    OwnColumns(up_to_own_end(tile)).fetch_bias(tile, 0, left, bias);
  }

  int top, left;
  float sums[MostPatches][32] = {};

 private:
  // Shared memory serves lanes twice as fast if each lane reads the same address as one of its three nearest
  // neighbours.
  __device__ static int own_row() { return (threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2) * 4; }
  __device__ static int own_column() { return threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2; }

  /// Returns the tile without the columns to the right of the warp's.
  __device__ Tile up_to_own_end(Tile tile) const {
    tile.n = min(tile.n, left + 8 * share_.width);
    return tile;
  }

  /// Finds the code for the warp's share, which is at most `Patches` by `Width`.
  template <class Loader, int Patches, int Width>
  __device__ __forceinline__ void multiply_part(const float* a, const float* w, int quads) {
    if constexpr (Patches > 1 && Width == 8) {
      if (share_.patches < Patches) return multiply_part<Loader, Patches - 1, Width>(a, w, quads);
    }
    if constexpr (Width > 4) {
      if (share_.width < Width) return multiply_part<Loader, Patches, Width - 2>(a, w, quads);
    }
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        add_line<Patches, Width>(a + Loader::line_of(quad, i) * pitch<Side>,
                                 w + Loader::line_of(quad, i) * pitch<Side>);
    }
  }

  template <int Patches, int Width>
  __device__ __forceinline__ void add_line(const float* a, const float* w) {
    float rows[Patches][4], columns[2][4];
#pragma unroll
    for (int p = 0; p < Patches; ++p) unpack<float>(*reinterpret_cast<const uint4*>(a + patch_rows * p), rows[p]);
    unpack<float>(reinterpret_cast<const uint4*>(w)[own_column()], columns[0]);
    if constexpr (Width == 8) unpack<float>(reinterpret_cast<const uint4*>(w + 32)[own_column()], columns[1]);
    if constexpr (Width == 6) {
      const float2 two = reinterpret_cast<const float2*>(w + 32)[own_column()];
      columns[1][0] = two.x, columns[1][1] = two.y;
    }
#pragma unroll
    for (int j = 0; j < 4 * Patches * Width; ++j) {
      // The order goes along one row and back along the next, so that each product can reuse an operand that is still
      // latched from the previous product.
      const int r = j / Width, c = r % 2 == 0 ? j % Width : Width - 1 - j % Width;
      float& sum = sums[r / 4][r % 4 * 8 + c];
      sum = fmaf(rows[r / 4][r % 4 ^ 1], columns[c / 4][c % 4 ^ 1], sum);
    }
  }

  FloatShare share_;
};

constexpr int float_threads = 32 * float_warps;

template <int Side, class Loader>
__global__ __launch_bounds__(float_threads, Side == 64 ? 4 : 2) void float_gemm(const Tile* __restrict__ tiles,
                                                                                const void*, LaunchConstants launch) {
  extern __shared__ __align__(128) float lines[];
  constexpr int patches = most_float_patches(Side), operand_floats = step_depth * pitch<Side>;
  const auto a_lines = [&](int stage) { return lines + 2 * stage * operand_floats; };
  const auto w_lines = [&](int stage) { return a_lines(stage) + operand_floats; };
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    prefetch_tile(tiles, tile.next);
    WarpSums<Side, patches> own(tile);
    const bool has_work = own.top < tile.m && own.left < tile.n;
    const int steps = (tile.k + step_depth - 1) / step_depth;
    await_earlier_kernels();
    // Only the small tile has registers for its bias during the main loop.
    float bias[4];
    if (patches == 1) own.fetch_bias(tile, bias);
    Loader a(tile.a, tile.m), w(tile.w, tile.n);
#pragma unroll 1
    for (int step = -1; step < steps; ++step) {
      a.fetch((step + 1) * step_depth, tile.k);
      w.fetch((step + 1) * step_depth, tile.k);
      if (step >= 0 && has_work)
        own.template multiply<Loader>(a_lines(step & 1), w_lines(step & 1), tile.k - step * step_depth);
      a.put(a_lines(~step & 1));
      w.put(w_lines(~step & 1));
      __syncthreads();
    }
    // The tile is read again, so that it occupies no registers during the main loop.
    asm volatile("" : "+r"(index));
    const Tile finished = tiles[index];
    index = finished.next;
    if (patches > 1) own.fetch_bias(finished, bias);
    if (has_work && (patches > 1 || gather_parts(finished, launch, own.sums[0])))
      own.store(finished, lines + threadIdx.x / 32 * patches * patch_rows * staging_pitch, bias);
    if (index >= 0) __syncthreads();
  }
}

template <int Side>
DeviceKernel float_gemm_of(bool all_in_quads) {
  const int floats = std::max(float_stages * 2 * step_depth * pitch<Side>, Side * Side / 64 * staging_pitch);
  return describe(all_in_quads ? float_gemm<Side, QuadLoader<Side, float_threads>>
                               : float_gemm<Side, ElementLoader<Side, float_threads>>,
                  float_threads, floats * sizeof(float));
}

}  // namespace

DeviceKernel float_gemm_kernel(TileKind kind, bool all_in_quads) {
  return kind == TileKind::small ? float_gemm_of<64>(all_in_quads) : float_gemm_of<128>(all_in_quads);
}

}  // namespace weft::inline v1::detail::gpu
