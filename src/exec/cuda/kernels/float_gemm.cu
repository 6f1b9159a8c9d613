// Products in f32. Operands are transposed on their way into shared memory, which holds one line for each k, with an
// element from each row. Only this layout puts the registers of a multiplication in different banks.
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/mma.cuh"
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
    place_ = own_k_ * pitch<Side> + row;
    rows_ = rows - row;
  }

  __device__ __forceinline__ void fetch(int k, int depth) {
#pragma unroll
    for (int i = 0; i < step_depth / run; ++i, from_ += depth_step_) {
      const float* from = from_;
      const int rows = k + i * run + own_k_ < depth ? rows_ : 0;
#pragma unroll
      for (int r = 0; r < count; ++r, from += row_step_) held_[i][r] = r * spacing < rows ? *in_global(from) : 0;
    }
  }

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
  /// A row beyond the edge repeats the last row.
  __device__ QuadLoader(const cpu::Matrix<const void>& matrix, int rows) {
#pragma unroll
    for (int i = 0; i < count; ++i) from_[i] = element_at<float>(matrix, min(row() + i * spacing, rows - 1), own_k());
  }

  __device__ __forceinline__ void fetch(int k, int depth) {
#pragma unroll
    for (int i = 0; i < count; ++i)
      held_[i] = k + own_k() < depth ? *in_global(reinterpret_cast<const float4*>(from_[i] + k)) : float4{};
  }

  /// The lines may be stored in any order, and this order makes the lanes write different banks.
  __device__ __forceinline__ void put(float* lines) const {
    float* const to = lines + own_k() / 2 * pitch<Side> + row();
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

  const float* from_[count];
  float4 held_[count];
};

/// `OnCores` and `OnTensorCores` each define how a warp computes a patch of 16 × 64 sums. A lane holds runs of `run`
/// adjacent sums, and its run i starts at `row(i)` and `column(i)` of the patch.
struct OnCores {
  static constexpr int run = 4;

  // Shared memory serves lanes twice as fast if each lane reads the same address as one of its three nearest
  // neighbours.
  __device__ static int row(int i) { return (threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2) * 4 + i / 2; }
  __device__ static int column(int i) { return (threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2) * 4 + i % 2 * 32; }

  template <int Pitch, int Columns, int Patches>
  __device__ __forceinline__ static void multiply(float (&sums)[Patches][32], const float* a, const float* w) {
#pragma unroll
    for (int k = 0; k < step_depth; ++k) {
      float left[Patches][4], right[2][4];
#pragma unroll
      for (int p = 0; p < Patches; ++p)
        unpack<float>(*reinterpret_cast<const uint4*>(a + k * Pitch + 16 * p + row(0)), left[p]);
#pragma unroll
      for (int h = 0; h < Columns / 32; ++h)
        unpack<float>(*reinterpret_cast<const uint4*>(w + k * Pitch + column(h)), right[h]);
#pragma unroll
      for (int j = 0; j < 32 * Patches; ++j) {
        // The order goes down one column and up the next, so that each product can reuse an operand that is still
        // latched from the previous product.
        const int c = j / (4 * Patches), r = j % (4 * Patches), i = (c % 2 == 0 ? r : 4 * Patches - 1 - r) * 8 + c;
        float& sum = sums[i / 32][i % 32];
        if (c / 4 < Columns / 32) sum = fmaf(left[i / 32][i % 32 / 8], right[c / 4][c % 4], sum);
      }
    }
  }
};

struct OnTensorCores {
  static constexpr int run = 2;

  __device__ static int row(int i) { return threadIdx.x % 32 / 4 + i % 2 * 8; }
  __device__ static int column(int i) { return threadIdx.x % 4 * 2 + i / 2 * 8; }

  template <int Pitch, int Columns, int Patches>
  __device__ __forceinline__ static void multiply(float (&sums)[Patches][32], const float* a, const float* w) {
    // The values of k may be summed in any order, and this order makes the lanes read different banks.
    const int own = threadIdx.x % 4 * 2 * Pitch + threadIdx.x % 32 / 4;
#pragma unroll
    for (int k = 0; k < step_depth; k += 8) {
      const auto at = [&](const float* lines, int row, int half) {
        return rounded_to_tf32(lines[own + (k + half) * Pitch + row]);
      };
#pragma unroll
      for (int i = 0; i < 8 * Patches; ++i) {
        const int row = i / 8 * 16, column = i % 8 * 8;
        if (column >= Columns) continue;
        multiply_fragments<float>(&sums[i / 8][i % 8 * 4],
                                  {at(a, row, 0), at(a, row + 8, 0), at(a, row, 1), at(a, row + 8, 1)},
                                  at(w, column, 0), at(w, column, 1));
      }
    }
  }
};

template <int Side, int Patches>
constexpr int float_threads = 32 * (Side / 16 / Patches) * (Side / 64);

/// Each warp has `Patches` patches, one below the other. `AllInQuads` compiles `ElementLoader` out of the kernel, which
/// improves register allocation.
template <class Unit, int Side, int Patches, bool AllInQuads>
__global__ __launch_bounds__(float_threads<Side, Patches>,
                             Side == 64 ? 4 : 2) void float_gemm(const Tile* __restrict__ tiles, const void*,
                                                                 LaunchConstants launch) {
  extern __shared__ __align__(128) float lines[];
  constexpr int threads = float_threads<Side, Patches>, rows = 16 * Patches, operand_floats = step_depth * pitch<Side>;
  const int warp = threadIdx.x / 32, row = warp % (Side / rows) * rows, column = warp / (Side / rows) * 64;
  const auto a_lines = [&](int stage) { return lines + 2 * stage * operand_floats; };
  const auto w_lines = [&](int stage) { return a_lines(stage) + operand_floats; };
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    prefetch_tile(tiles, tile.next);
    const bool has_work = row < tile.m && column < tile.n;
    const int steps = (tile.k + step_depth - 1) / step_depth;
    await_earlier_kernels();
    float sums[Patches][32] = {}, bias[4];
    OwnColumns(tile).fetch_bias(tile, 0, column, bias);
    const auto run = [&](auto a, auto w, bool is_narrow) {
#pragma unroll 1
      for (int step = -1; step < steps; ++step) {
        a.fetch((step + 1) * step_depth, tile.k);
        w.fetch((step + 1) * step_depth, tile.k);
        if (step >= 0 && has_work) {
          const float *const left = a_lines(step & 1) + row, *const right = w_lines(step & 1) + column;
          if (is_narrow) Unit::template multiply<pitch<Side>, 32>(sums, left, right);
          if (!is_narrow) Unit::template multiply<pitch<Side>, 64>(sums, left, right);
        }
        a.put(a_lines(~step & 1));
        w.put(w_lines(~step & 1));
        __syncthreads();
      }
    };
    if (AllInQuads ||
        (has_aligned_rows(tile.a, sizeof(float)) && has_aligned_rows(tile.w, sizeof(float)) && tile.k % 4 == 0)) {
      run(QuadLoader<Side, threads>(tile.a, tile.m), QuadLoader<Side, threads>(tile.w, tile.n), false);
    } else {
      run(ElementLoader<Side, threads>(tile.a, tile.m), ElementLoader<Side, threads>(tile.w, tile.n),
          Side == 64 && tile.n <= 32);
    }
    // The tile is read again, so that it occupies no registers during the main loop.
    asm volatile("" : "+r"(index));
    const Tile finished = tiles[index];
    index = finished.next;
    if (has_work && (Patches > 1 || gather_parts(finished, launch, sums[0]))) {
      float* const staged = lines + warp * rows * staging_pitch;
#pragma unroll
      for (int i = 0; i < 32 * Patches; ++i) {
        const int run = i % 32 / Unit::run;
        staged[(i / 32 * 16 + Unit::row(run)) * staging_pitch + Unit::column(run) + i % Unit::run] =
            sums[i / 32][i % 32];
      }
      __syncwarp();
      finish_rows(finished, row, rows, column, staged, bias);
    }
    if (index >= 0) __syncthreads();
  }
}

template <int Side, int Patches, bool AllInQuads>
DeviceKernel float_gemm_of(bool in_tf32) {
  const int floats = std::max(float_stages * 2 * step_depth * pitch<Side>, Side * Side / 64 * staging_pitch);
  return describe(
      in_tf32 ? float_gemm<OnTensorCores, Side, Patches, AllInQuads> : float_gemm<OnCores, Side, Patches, AllInQuads>,
      float_threads<Side, Patches>, floats * sizeof(float));
}

}  // namespace

DeviceKernel float_gemm_kernel(TileKind kind, bool in_tf32, bool all_in_quads) {
  if (kind == TileKind::small)
    return all_in_quads ? float_gemm_of<64, 1, true>(in_tf32) : float_gemm_of<64, 1, false>(in_tf32);
  return all_in_quads ? float_gemm_of<128, 4, true>(in_tf32) : float_gemm_of<128, 4, false>(in_tf32);
}

}  // namespace weft::inline v1::detail::gpu
