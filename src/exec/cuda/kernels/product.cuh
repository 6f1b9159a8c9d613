// The products of a chain. Each warp computes squares of up to 32 × 32 results, and loads their operands straight into
// its registers, from shared memory or through the cache.
#pragma once

#include "exec/cuda/kernels/chunks.cuh"
#include "exec/cuda/kernels/mma.cuh"
#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {

/// A square has up to four quarters of 16 × 16 results. In a quarter, lane 4g + t has rows g and g + 8, and the four
/// columns from 4t on. The tensor cores do not care which k or which column stands where, so both are ordered to let a
/// lane load and store adjacent elements.
template <class T, bool UsesTensorCores>
class ChainSquare {
 public:
  /// `starts` has the start of the matrix in each of the loop's views, whose first three dimensions are k, n and m.
  __device__ ChainSquare(const DeviceLoop& loop, std::byte* const (&starts)[4], int top, int left)
      : loop_(loop),
        starts_{starts[0], starts[1], starts[2], starts[3]},
        top_(top),
        left_(left),
        is_high_(loop.square_rows > 16 && top + 16 < static_cast<int>(loop.sizes[2])),
        is_wide_(loop.square_columns > 16 && left + 16 < static_cast<int>(loop.sizes[1])) {}

  /// Adds the products for the share of k that falls to the warp at `place` in its team.
  __device__ __forceinline__ void multiply(int place, int team, bool is_plain) {
    const int k = loop_.sizes[0];
    const ChunkRows<T> a = rows_of(1, 2, [&](int i) { return top_ + g() + 8 * i; });
    if constexpr (UsesTensorCores) {
      constexpr int run = 4 * chunk;
      const ChunkRows<T> w = rows_of(2, 1, [&](int i) { return column_of(i / 2, g() / 2) + i % 2 * 2 + g() % 2; });
      int depth = run * place;
      if (sizeof(T) == 2 && is_plain) {
        const int stride = run * team;
        if (is_high_)
          return is_wide_ ? multiply_plain<4, 4>(a, w, depth, stride) : multiply_plain<4, 2>(a, w, depth, stride);
        return is_wide_ ? multiply_plain<2, 4>(a, w, depth, stride) : multiply_plain<2, 2>(a, w, depth, stride);
      }
#pragma unroll 1
      for (; depth < k; depth += run * team) {
        uint4 left[4], right[4];
        w.load(depth, run, t() * chunk, k, is_wide_, right);
        a.load(depth, run, t() * chunk, k, is_high_, left);
        add_products(left, right, is_high_, is_wide_);
      }
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half == 1 && !is_wide_) break;
        const ChunkRows<T> w = rows_of(2, 1, [&](int i) { return column_of(half, t()) + i; });
#pragma unroll 1
        for (int depth = chunk * place; depth < k; depth += chunk * team) {
          uint4 left[4], right[4];
          w.load(depth, chunk, 0, k, true, right);
          a.load(depth, chunk, 0, k, is_high_, left);
          add_exactly(left, right, half);
        }
      }
    }
  }

  /// A team computes one quarter. Its first warp adds up the others' sums, in the order of their places.
  __device__ __forceinline__ void stage(float* staged) const {
#pragma unroll
    for (int i = 0; i < octet; ++i) staged[i * chain_threads + threadIdx.x] = sums_[0][0][i];
  }
  __device__ __forceinline__ void add_staged(const float* staged, int team) {
#pragma unroll 1
    for (int place = 1; place < team; ++place) {
#pragma unroll
      for (int i = 0; i < octet; ++i) sums_[0][0][i] += staged[i * chain_threads + threadIdx.x + 32 * place];
    }
  }

  /// Does what `store` does, for halves with `has_plain_results`.
  __device__ __forceinline__ void store_plain() const {
    const int m = loop_.sizes[2] - top_ - g(), n = loop_.sizes[1] - column_of(0, t());
    const float alpha = loop_.arguments.alpha, beta = loop_.arguments.beta;
    const cpu::Activation activation = loop_.arguments.activation;
    const std::int64_t stride = loop_.views[0].strides[2];
    std::byte* const start = starts_[0] + (top_ + g()) * stride + column_of(0, t()) * sizeof(T);
    uint2 biases[2] = {};
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      if (starts_[3] && 16 * across < n)
        biases[across] = *reinterpret_cast<const uint2*>(starts_[3] + column_of(across, t()) * sizeof(T));
    }
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      if ((across == 1 && !is_wide_) || 16 * across >= n) break;
      const float2 low = unpack<T>(biases[across].x), high = unpack<T>(biases[across].y);
      const float added[] = {beta * low.x, beta * low.y, beta * high.x, beta * high.y};
#pragma unroll
      for (int down = 0; down < 2; ++down) {
        if (down == 1 && !is_high_) break;
        Octet x;
#pragma unroll
        for (int i = 0; i < octet; ++i)
          x.values[i] = fmaf(alpha, sums_[down][across][sum_of(i / 4, i % 4)], added[i % 4]);
        activate(activation, x);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const float* const v = x.values + 4 * r;
          if (16 * down + 8 * r < m)
            *reinterpret_cast<uint2*>(start + (16 * down + 8 * r) * stride + 16 * across * sizeof(T)) = {
                pack<T>(v[0], v[1]), pack<T>(v[2], v[3])};
        }
      }
    }
  }

  __device__ __forceinline__ void store() {
    // The loop is rolled, to keep the code short, so each turn moves the next quarter into the first one's registers.
#pragma unroll 1
    for (int quarter = 0; quarter < (is_high_ ? 4 : is_wide_ ? 2 : 1); ++quarter) {
      if (quarter % 2 == 0 || is_wide_) store_first_quarter(top_ + quarter / 2 * 16 + g(), column_of(quarter % 2, t()));
#pragma unroll
      for (int i = 0; i < octet; ++i)
        sums_[0][0][i] = sums_[0][1][i], sums_[0][1][i] = sums_[1][0][i], sums_[1][0][i] = sums_[1][1][i];
    }
  }

 private:
  static constexpr int chunk = 16 / sizeof(T);
  using Quad = std::conditional_t<sizeof(T) == 2, uint2, uint4>;

  __device__ static int g() { return threadIdx.x % 32 / 4; }
  __device__ static int t() { return threadIdx.x % 4; }
  __device__ int column_of(int half, int lane) const { return left_ + 16 * half + 4 * lane; }

  /// The position among a quarter's sums of the lane's row (0 or 1) and column, as the tensor cores place them.
  __device__ static constexpr int sum_of(int row, int column) { return column / 2 * 4 + row * 2 + column % 2; }

  /// Returns four rows of an operand. A row beyond the edge repeats the last row.
  template <class RowOf>
  __device__ __forceinline__ ChunkRows<T> rows_of(int view, int dim, RowOf row_of) const {
    const std::int64_t* const strides = loop_.views[view].strides;
    ChunkRows<T> rows{starts_[view], static_cast<std::uint32_t>(strides[0])};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      rows.offsets[i] =
          min(row_of(i), static_cast<int>(loop_.sizes[dim]) - 1) * static_cast<std::uint32_t>(strides[dim]);
    return rows;
  }

  /// The operands consist of aligned chunks, and a lane loads `Rows` rows of a and `Columns` rows of w.
  template <int Rows, int Columns>
  __device__ __forceinline__ void multiply_plain(const ChunkRows<T>& a, const ChunkRows<T>& w, int first, int stride) {
    // The loads of this many runs are in flight at once.
    constexpr int runs = Rows + Columns > 4 ? 2 : 4;
    const int k = loop_.sizes[0];
#pragma unroll 1
    for (; first + (runs - 1) * stride + 4 * chunk <= k; first += runs * stride) {
      uint4 left[runs][4], right[runs][4];
#pragma unroll
      for (int i = 0; i < runs; ++i) w.load_aligned(first + stride * i + t() * chunk, Columns == 4, right[i]);
#pragma unroll
      for (int i = 0; i < runs; ++i) a.load_aligned(first + stride * i + t() * chunk, Rows == 4, left[i]);
#pragma unroll
      for (int i = 0; i < runs; ++i) add_products(left[i], right[i], Rows == 4, Columns == 4);
    }
#pragma unroll 1
    for (; first < k; first += stride) {
      uint4 left[4] = {}, right[4] = {};
      if (first + t() * chunk < k) {
        w.load_aligned(first + t() * chunk, Columns == 4, right);
        a.load_aligned(first + t() * chunk, Rows == 4, left);
      }
      add_products(left, right, Rows == 4, Columns == 4);
    }
  }

  __device__ __forceinline__ void add_products(const uint4 (&a)[4], const uint4 (&w)[4], bool is_high, bool is_wide) {
    const auto word = [](uint4 bits, int i) {
      const std::uint32_t own = i == 0 ? bits.x : i == 1 ? bits.y : i == 2 ? bits.z : bits.w;
      return rounded_operands<T>(own);
    };
    const auto add_quarter = [&](int down, int across) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int i = e / 2 * 2, j = 2 * across + e % 2;
        const uint4 upper = a[2 * down], lower = a[2 * down + 1];
        multiply_fragments<T>(sums_[down][across] + e % 2 * 4,
                              {word(upper, i), word(lower, i), word(upper, i + 1), word(lower, i + 1)}, word(w[j], i),
                              word(w[j], i + 1));
      }
    };
    add_quarter(0, 0);
    if (is_wide) add_quarter(0, 1);
    if (is_high) add_quarter(1, 0);
    if (is_high && is_wide) add_quarter(1, 1);
  }

  /// Multiplies floats on the CUDA cores, for which each lane has loaded the operands of its own results.
  __device__ __forceinline__ void add_exactly(const uint4 (&a)[4], const uint4 (&w)[4], int across) {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (r == 2 && !is_high_) break;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float left[4], right[4];
        unpack<float>(a[r], left);
        unpack<float>(w[j], right);
        float& sum = sums_[r / 2][across][sum_of(r % 2, j)];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum = fmaf(left[i], right[i], sum);
      }
    }
  }

  __device__ __forceinline__ void store_first_quarter(int row, int column) const {
    const LoopArguments& arguments = loop_.arguments;
    const DeviceView &c = loop_.views[0], &bias = loop_.views[3];
    const int m = loop_.sizes[2], count = static_cast<int>(loop_.sizes[1]) - column;
    if (count <= 0 || row >= m) return;
    const auto is_quad = [&](const DeviceView& view, const std::byte* at) {
      return count >= 4 && view.strides[1] == sizeof(T) && is_aligned(at, sizeof(Quad));
    };
    Octet x;
#pragma unroll
    for (int i = 0; i < octet; ++i) x.values[i] = arguments.alpha * sums_[0][0][sum_of(i / 4, i % 4)];
    if (bias.home != Home::none) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const std::byte* const at = starts_[3] + min(row + 8 * r, m - 1) * bias.strides[2] + column * bias.strides[1];
        alignas(Quad) T quad[4];
        if (is_quad(bias, at)) {
          const Quad bits = *reinterpret_cast<const Quad*>(at);
          memcpy(quad, &bits, sizeof bits);
        } else {
#pragma unroll
          for (int i = 0; i < 4; ++i) quad[i] = *reinterpret_cast<const T*>(at + min(i, count - 1) * bias.strides[1]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) x.values[4 * r + i] += arguments.beta * static_cast<float>(quad[i]);
      }
    }
    activate(arguments.activation, x);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (row + 8 * r >= m) break;
      std::byte* const at = starts_[0] + (row + 8 * r) * c.strides[2] + column * c.strides[1];
      const float* const v = x.values + 4 * r;
      if (!is_quad(c, at)) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (i < count) *reinterpret_cast<T*>(at + i * c.strides[1]) = static_cast<T>(v[i]);
        }
      } else if constexpr (sizeof(T) == 2) {
        *reinterpret_cast<Quad*>(at) = {pack<T>(v[0], v[1]), pack<T>(v[2], v[3])};
      } else {
        *reinterpret_cast<Quad*>(at) = pack<T>(v);
      }
    }
  }

  const DeviceLoop& loop_;
  std::byte* starts_[4];
  int top_, left_;
  bool is_high_, is_wide_;
  float sums_[2][2][octet] = {};
};

/// `loop.rows` counts matrices here. If there are teams, each has at most one square.
template <class T, bool UsesTensorCores>
__device__ __forceinline__ void run_product(const DeviceLoop& loop, float* staged, bool is_aligned) {
  const auto count_of = [](std::uint32_t size, std::uint32_t side) { return (size + side - 1) >> (side > 16 ? 5 : 4); };
  const std::uint32_t down = count_of(loop.sizes[2], loop.square_rows),
                      across = count_of(loop.sizes[1], loop.square_columns);
  const std::uint32_t bits = loop.team_bits, squares = loop.rows * down * across;
  const int team = 1 << bits, place = threadIdx.x / 32 & (team - 1);
#pragma unroll 1
  for (std::uint32_t first = 0; first < squares; first += chain_threads / 32) {
    const std::uint32_t own = first + (threadIdx.x / 32 >> bits);
    if (own >= squares && team == 1) break;
    const std::uint32_t band = min(own, squares - 1) / across, matrix = band < down ? 0 : band / down;
    std::byte* starts[4];
    locate<4, 3>(loop, matrix, starts, loop.views);
    ChainSquare<T, UsesTensorCores> square(loop, starts, (band - matrix * down) * loop.square_rows,
                                           (own - band * across) * loop.square_columns);
    if (own < squares) square.multiply(place, team, is_aligned && loop.has_plain_operands);
    if (team > 1) {
      square.stage(staged);
      __syncthreads();
      if (own >= squares || place > 0) break;
      square.add_staged(staged, team);
    }
    sizeof(T) == 2 && is_aligned&& loop.has_plain_results ? square.store_plain() : square.store();
  }
}

}  // namespace weft::inline v1::detail::gpu
