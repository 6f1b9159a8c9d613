// Products in f32. Each element is copied on its own, which transposes it for free and takes any strides and alignment.
#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int float_stages = 4, step_depth = 16;

/// Shared memory holds a line of `Side` rows for each k. The padding spreads eight lines over all banks.
template <int Side>
constexpr int pitch = Side + 4;

/// A thread copies four rows at two depths. Neighbouring threads take neighbouring elements, whichever way they lie.
template <int Side>
class FloatOperand {
 public:
  __device__ FloatOperand(const cpu::Matrix<const void>& matrix, int rows, int depth)
      : row_step_(matrix.row_stride * spacing), depth_step_(matrix.column_stride * 8) {
    const bool is_transposed = matrix.row_stride == 1 && matrix.column_stride != 1;
    const int row = is_transposed ? threadIdx.x % spacing : threadIdx.x / 8;
    const int k = is_transposed ? threadIdx.x / spacing : threadIdx.x % 8;
    from_ = element_at<float>(matrix, row, k);
    place_ = (k * pitch<Side> + row) * sizeof(float);
    rows_ = rows - row;
    depth_ = depth - k;
  }

  /// Starts to copy the next step, with zeros beyond the operand's edges.
  __device__ __forceinline__ void load(const float* lines) {
    const std::uint32_t to = shared_address(lines) + place_;
    // What lies beyond the last row reaches no result, and a copy that always reads is cheaper.
    const bool is_whole = depth_ > 8;
#pragma unroll
    for (int j = 0; j < 2; ++j, from_ += depth_step_, depth_ -= 8) {
      const float* from = from_;
#pragma unroll
      for (int i = 0; i < 4; ++i, from += row_step_) {
        const std::uint32_t place = to + (8 * j * pitch<Side> + i * spacing) * sizeof(float);
        if (i * spacing < rows_) start_copy<4>(place, from, is_whole || depth_ > 0 ? 4 : 0);
      }
    }
  }

 private:
  static constexpr int spacing = Side / 4;

  const float* from_;
  std::int64_t row_step_, depth_step_;
  int place_, rows_, depth_;
};

/// How a warp computes a patch of 16 × 64 sums, and where in it a lane's runs of neighbouring sums lie.
struct OnCores {
  static constexpr int run = 4;

  // Shared memory serves lanes twice as fast if they want the same address as one of their nearest three neighbours.
  __device__ static int row(int i) { return (threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2) * 4 + i / 2; }
  __device__ static int column(int i) { return (threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2) * 4 + i % 2 * 32; }

  template <int Pitch, int Patches>
  __device__ __forceinline__ static void multiply(float (&sums)[Patches][32], const float* a, const float* w) {
#pragma unroll
    for (int k = 0; k < step_depth; ++k) {
      float left[Patches][4], right[2][4];
#pragma unroll
      for (int p = 0; p < Patches; ++p)
        unpack<float>(*reinterpret_cast<const uint4*>(a + k * Pitch + 16 * p + row(0)), left[p]);
#pragma unroll
      for (int h = 0; h < 2; ++h) unpack<float>(*reinterpret_cast<const uint4*>(w + k * Pitch + column(h)), right[h]);
#pragma unroll
      for (int i = 0; i < 32 * Patches; ++i) {
        float& sum = sums[i / 32][i % 32];
        sum = fmaf(left[i / 32][i % 32 / 8], right[i % 8 / 4][i % 4], sum);
      }
    }
  }
};

struct OnTensorCores {
  static constexpr int run = 2;

  __device__ static int row(int i) { return threadIdx.x % 32 / 4 + i % 2 * 8; }
  __device__ static int column(int i) { return threadIdx.x % 4 * 2 + i / 2 * 8; }

  __device__ static std::uint32_t rounded(float x) {
    std::uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
  }

  template <int Pitch, int Patches>
  __device__ __forceinline__ static void multiply(float (&sums)[Patches][32], const float* a, const float* w) {
    // The order of k is free, and with this one the lanes read different banks.
    const int own = threadIdx.x % 4 * 2 * Pitch + threadIdx.x % 32 / 4;
#pragma unroll
    for (int k = 0; k < step_depth; k += 8) {
      const auto at = [&](const float* lines, int row, int half) {
        return rounded(lines[own + (k + half) * Pitch + row]);
      };
#pragma unroll
      for (int i = 0; i < 8 * Patches; ++i) {
        const int row = i / 8 * 16, column = i % 8 * 8;
        float* const s = &sums[i / 8][i % 8 * 4];
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
            : "r"(at(a, row, 0)), "r"(at(a, row + 8, 0)), "r"(at(a, row, 1)), "r"(at(a, row + 8, 1)),
              "r"(at(w, column, 0)), "r"(at(w, column, 1)));
      }
    }
  }
};

template <class Unit>
__device__ __forceinline__ void finish_floats(const Tile& tile, int row, int column, float (&sums)[32]) {
  constexpr int run = Unit::run;
  transform(sums, [&](float sum) { return tile.alpha * sum; });
  const auto add_bias = [&](bool is_one_row) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int r = is_one_row ? 0 : min(row + Unit::row(i / run), tile.m - 1);
      const int c = min(column + Unit::column(i / run) + i % run, tile.n - 1);
      sums[i] = fmaf(tile.beta, *element_at<float>(tile.bias, r, c), sums[i]);
    }
  };
  if (tile.bias.data) tile.bias.row_stride == 0 ? add_bias(true) : add_bias(false);
  activate(tile.activation, sums);
  const bool has_runs = has_aligned_rows<float>(tile.c, run * sizeof(float));
#pragma unroll
  for (int i = 0; i < 32 / run; ++i) {
    const int r = row + Unit::row(i), c = column + Unit::column(i);
    if (r >= tile.m) continue;
    float* const to = element_at<float>(tile.c, r, c);
    const float* const s = &sums[i * run];
    if (!has_runs || c + run > tile.n) {
#pragma unroll
      for (int e = 0; e < run; ++e) {
        if (c + e < tile.n) *in_global(to + e * tile.c.column_stride) = s[e];
      }
    } else if constexpr (run == 4) {
      *reinterpret_cast<float4*>(to) = {s[0], s[1], s[2], s[3]};
    } else {
      *reinterpret_cast<float2*>(to) = {s[0], s[1]};
    }
  }
}

template <class Unit, int Side>
__global__ __launch_bounds__(2 * Side, 256 / Side) void float_gemm(const Tile* __restrict__ tiles, const void*) {
  extern __shared__ __align__(128) float lines[];
  constexpr int patches = Side / 64, operand_floats = step_depth * pitch<Side>;
  const int warp = threadIdx.x / 32, row = warp % 4 * patches * 16, column = warp / 4 * 64;
  for (int index = blockIdx.x; index >= 0; index = tiles[index].next) {
    const Tile& tile = tiles[index];
    FloatOperand<Side> a(tile.a, tile.m, tile.k), w(tile.w, tile.n, tile.k);
    const bool has_work = row < tile.m && column < tile.n;
    await_earlier_kernels();
    float sums[patches][32] = {};
    const auto load = [&](int, int stage) {
      a.load(lines + 2 * stage * operand_floats);
      w.load(lines + (2 * stage + 1) * operand_floats);
    };
    const auto compute = [&](int, int stage) {
      const float* const start = lines + 2 * stage * operand_floats;
      if (has_work) Unit::template multiply<pitch<Side>>(sums, start + row, start + operand_floats + column);
    };
    run_pipeline<float_stages>((tile.k + step_depth - 1) / step_depth, load, compute);
    if (!has_work) continue;
    const Tile own = tile;
#pragma unroll
    for (int p = 0; p < patches; ++p) finish_floats<Unit>(own, row + 16 * p, column, sums[p]);
  }
}

template <int Side>
DeviceKernel float_gemm_of(bool in_tf32) {
  return describe(in_tf32 ? float_gemm<OnTensorCores, Side> : float_gemm<OnCores, Side>, 2 * Side,
                  float_stages * 2 * step_depth * pitch<Side> * sizeof(float));
}

}  // namespace

DeviceKernel float_gemm_kernel(TileKind kind, bool in_tf32) {
  return kind == TileKind::small ? float_gemm_of<64>(in_tf32) : float_gemm_of<128>(in_tf32);
}

}  // namespace weft::inline v1::detail::gpu
