// Products with a short k, whose time goes to storing the results. A block loads the whole k of its tile into shared
// memory, and each warp then walks along a strip of 16 rows, storing its results straight from its registers.
//
// Those stores are aligned even if the rows of c are not. A strip takes only rows that are equally far from alignment,
// such as every eighth row, and its walk begins that many columns before the tile does.
#include "exec/cuda/kernels/mma.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

constexpr int panel_warps = consumer_warps(TileKind::panel), panel_threads = 32 * panel_warps;

extern __shared__ __align__(16) std::byte panel_memory[];

template <class T>
__device__ __forceinline__ T& shared_at(std::uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// The operands of one tile. Shared memory holds the bias, and then one line for each row of each strip and for each
/// row of w.
template <class T, bool UsesTensorCores>
class Panels {
 public:
  __device__ explicit Panels(const Tile& tile) : tile_(tile), pitch_(panel_pitch(tile.k, sizeof(T))) {
    const auto lowest_bit = [](int bits) { return bits & -bits; };
    const int own_alignment = lowest_bit(static_cast<int>(tile.c.row_stride * sizeof(T)) | run_bytes);
    const int row_bytes = tile.n * sizeof(T);
    // Aligning does not pay for a short row, and even less if it leaves each strip with few rows.
    const bool is_short = row_bytes < (tile.m > 2 * patch_rows ? run_bytes : 4 * run_bytes);
    if (tile.c.column_stride != 1 || (is_short && own_alignment < 16)) {
      alignment_ = sizeof(T);
    } else {
      // A long row is aligned to whole sectors of the cache, unless that would take more strips.
      const int at_no_cost = own_alignment * lowest_bit((tile.m + patch_rows - 1) / patch_rows);
      alignment_ = row_bytes < 4 * run_bytes ? 16 : min(max(at_no_cost, 16), run_bytes);
    }
    spacing_bits_ = max(__ffs(alignment_) - __ffs(own_alignment), 0);
    strips_ = min((((tile.m - 1) / patch_rows >> spacing_bits_) + 1) << spacing_bits_, tile.m);
  }

  /// All threads of the block must have returned from this function before any calls `compute`.
  __device__ __forceinline__ void load() const {
    const bool has_bias = tile_.bias.data && tile_.bias.row_stride == 0 && threadIdx.x < tile_.n;
    const T bias = has_bias ? *element_at<T>(tile_.bias, 0, threadIdx.x) : T{};
    const auto bits_of = [](const cpu::Matrix<const void>& matrix) {
      return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_stride * sizeof(T));
    };
    const unsigned bits = bits_of(tile_.a) | bits_of(tile_.w) | tile_.k * sizeof(T);
    if (bits % 16 == 0) {
      load_lines<16>();
    } else if (sizeof(T) == 4 || bits % 4 == 0) {
      load_lines<4>();
    } else {
      load_lines<2>();
    }
    biases()[threadIdx.x] = tile_.beta * static_cast<float>(bias);
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  /// If there are fewer strips than warps, several warps take turns along each strip.
  __device__ __forceinline__ void compute() const {
    const int warp = threadIdx.x / 32, bits = 32 - __clz(min(max(strips_, 1), panel_warps) - 1);
#pragma unroll 1
    for (int strip = warp & ((1 << bits) - 1); strip < strips_; strip += panel_warps) {
      if (first_row(strip) < tile_.m) walk(strip, warp >> bits, panel_warps >> bits);
    }
  }

 private:
  /// A lane stores a chunk at once, and the four lanes of a row store a run.
  static constexpr int chunk = 16 / sizeof(T), run_bytes = 64;

  /// How many addresses in w a lane reads from.
  static constexpr int sources = UsesTensorCores ? 2 : 8;

  /// Sum 4j + 2r + e of lane 4g + t is in the strip's row g + 8r, and in the step's column `column_of(t, 2j + e)`.
  __device__ static int g() { return threadIdx.x % 32 / 4; }
  __device__ static int t() { return threadIdx.x % 4; }
  __device__ static constexpr int sum_of(int r, int i) { return i / 2 * 4 + 2 * r + i % 2; }
  __device__ static constexpr int column_of(int t, int i) { return adjacent_column<T>(t, i); }

  __device__ static float* biases() { return reinterpret_cast<float*>(panel_memory) + panel_step; }
  __device__ std::uint32_t line(unsigned index) const {
    return shared_address(panel_memory) + panel_line_offset(index, pitch_, sizeof(T));
  }
  /// A walk reads up to a step of lines beyond each end of w, which reach only sums that are never stored.
  __device__ int first_line_of_w() const { return max(strips_ * patch_rows, panel_step); }
  __device__ int first_row(int strip) const {
    const int within = strip & ((1 << spacing_bits_) - 1);
    return (strip - within) * patch_rows + within;
  }

  /// A few adjacent threads load eight consecutive lines, and fill them up with zeros. A row beyond the edge repeats
  /// the last row.
  template <int Piece>
  __device__ __forceinline__ void load_lines() const {
    constexpr int lanes = Piece == 16 ? 4 : 16, together = 8, span = lanes * Piece;
    const int lines_of_a = strips_ * patch_rows, own_byte = threadIdx.x % lanes * Piece;
    const int bytes = tile_.k * sizeof(T) - own_byte, padded_bytes = pitch_ - 16 - own_byte;
#pragma unroll 1
    for (int first = threadIdx.x / lanes * together; first < lines_of_a + tile_.n;
         first += panel_threads / lanes * together) {
      const bool is_a = first < lines_of_a;
      const int bits = is_a ? spacing_bits_ : 0, last = (is_a ? tile_.m : tile_.n) - 1;
      const int row = is_a ? first_row(first / patch_rows) + (first % patch_rows << bits) : first - lines_of_a;
      if (row > last) continue;
      const std::byte* const start = static_cast<const std::byte*>(is_a ? tile_.a.data : tile_.w.data) + own_byte;
      const auto stride = static_cast<unsigned>((is_a ? tile_.a.row_stride : tile_.w.row_stride) * sizeof(T));
      const auto from = [&](int i) { return start + std::uint64_t{stride} * unsigned(min(row + (i << bits), last)); };
      const std::uint32_t to = line(is_a ? first : first_line_of_w() + row) + own_byte - line(0);
      if constexpr (Piece >= 4) {
#pragma unroll 1
        for (int byte = 0; byte < padded_bytes; byte += span) {
#pragma unroll
          for (int i = 0; i < together; ++i) start_copy<Piece>(to + line(i) + byte, from(i) + byte, byte < bytes);
        }
      } else {
        // No asynchronous copy moves a single half, so many of them are in flight in registers.
        constexpr int at_once = 3;
#pragma unroll 1
        for (int byte = 0; byte < padded_bytes; byte += at_once * span) {
          std::uint16_t held[together][at_once];
#pragma unroll
          for (int i = 0; i < together; ++i) {
            const auto* const halves = in_global(reinterpret_cast<const std::uint16_t*>(from(i) + byte));
#pragma unroll
            for (int j = 0; j < at_once; ++j) held[i][j] = byte + j * span < bytes ? halves[j * lanes] : 0;
          }
#pragma unroll
          for (int i = 0; i < together; ++i) {
#pragma unroll
            for (int j = 0; j < at_once; ++j) {
              if (byte + j * span < padded_bytes) shared_at<std::uint16_t>(to + line(i) + byte + j * span) = held[i][j];
            }
          }
        }
      }
    }
  }

  /// Computes the steps of a strip that fall to the warp at `place` in its team.
  __device__ __forceinline__ void walk(int strip, int place, int team) const {
    const int lane = threadIdx.x % 32, top = first_row(strip), row = top + (g() << spacing_bits_),
              gap = 8 << spacing_bits_;
    const int shift = (reinterpret_cast<std::uintptr_t>(element_at<T>(tile_.c, top, 0)) & (alignment_ - 1)) / sizeof(T);
    int left = place * panel_step - shift;
    const std::uint32_t a =
        line(strip * patch_rows + (UsesTensorCores ? lane % 16 : g())) + (UsesTensorCores ? lane / 16 * 16 : 0);
    std::uint32_t w[sources];
#pragma unroll
    for (int i = 0; i < sources; ++i) {
      const int column =
          UsesTensorCores ? column_of(lane % 8 / 2, 4 * i + lane / 16 * 2 + lane % 2) : column_of(t(), i);
      w[i] = line(first_line_of_w() + left + column) + (UsesTensorCores ? lane / 8 % 2 * 16 : 0);
    }
    const bool is_simple = alignment_ >= 16 && tile_.bias.row_stride == 0 && tile_.activation <= cpu::Activation::relu;
    const float least = tile_.activation == cpu::Activation::relu ? 0 : -INFINITY;
    T* const starts[] = {element_at<T>(tile_.c, row, 0), element_at<T>(tile_.c, row + gap, 0)};
#pragma unroll 1
    for (; left < tile_.n; left += team * panel_step) {
      float sums[16] = {}, results[16];
      multiply(sums, a, w);
#pragma unroll
      for (std::uint32_t& address : w) address += line(team * panel_step) - line(0);
      const int own = left + column_of(t(), 0);
#pragma unroll
      for (int e = 0; e < 16; ++e)
        results[e] = fmaf(tile_.alpha, sums[sum_of(e / 8, e % 8)], biases()[own + column_of(0, e % 8)]);
      if (!is_simple) [[unlikely]] {
        finish(results, row, gap, own);
      } else {
        transform(results, [=](float x) { return larger(x, least); });
      }
#pragma unroll
      for (int e = 0; e < 16; e += chunk) {
        const int column = own + column_of(0, e % 8);
        const bool has_row = row + e / 8 * gap < tile_.m;
        const bool is_whole = alignment_ >= 16 && column >= 0 && column + chunk <= tile_.n;
        const uint4 bits = pack<T>(results + e);
        store_if(has_row && is_whole, starts[e / 8] + column, bits);
        if (has_row && !is_whole && column + chunk > 0 && column < tile_.n) store_part(starts[e / 8], column, bits);
      }
    }
  }

  __device__ __forceinline__ void multiply(float (&sums)[16], std::uint32_t a,
                                           const std::uint32_t (&w)[sources]) const {
    if constexpr (UsesTensorCores) {
#pragma unroll 1
      for (int byte = 0; byte < pitch_ - 16; byte += 32) {
        const uint4 rows = rounded_operands<T>(load_fragments(a + byte));
        const uint4 columns[] = {rounded_operands<T>(load_fragments(w[0] + byte)),
                                 rounded_operands<T>(load_fragments(w[1] + byte))};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          multiply_fragments<T>(sums + 8 * half, rows, columns[half].x, columns[half].y);
          multiply_fragments<T>(sums + 8 * half + 4, rows, columns[half].z, columns[half].w);
        }
      }
    } else {
#pragma unroll 1
      for (int byte = 0; byte < tile_.k * 4; byte += 16) {
        const float4 rows[] = {shared_at<float4>(a + byte), shared_at<float4>(a + line(8) - line(0) + byte)};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float4 y = shared_at<float4>(w[i] + byte);
#pragma unroll
          for (int r = 0; r < 2; ++r) {
            float& sum = sums[sum_of(r, i)];
            sum = fmaf(rows[r].w, y.w, fmaf(rows[r].z, y.z, fmaf(rows[r].y, y.y, fmaf(rows[r].x, y.x, sum))));
          }
        }
      }
    }
  }

  /// Adds a bias that differs from row to row, and applies any activation. The lane's first result is at `row` and
  /// `column`.
  __device__ __forceinline__ void finish(float (&results)[16], int row, int gap, int column) const {
    if (tile_.bias.row_stride != 0) {
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int across = min(max(column + column_of(0, e % 8), 0), tile_.n - 1);
        results[e] +=
            tile_.beta * static_cast<float>(*element_at<T>(tile_.bias, min(row + e / 8 * gap, tile_.m - 1), across));
      }
    }
    activate(tile_.activation, results);
  }

  /// Stores those elements of a chunk that lie within the row.
  __device__ __forceinline__ void store_part(T* row, int column, uint4 bits) const {
    const std::uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
    T* to = row + column * tile_.c.column_stride;
#pragma unroll
    for (int i = 0; i < chunk; ++i, to += tile_.c.column_stride) {
      const bool exists = static_cast<unsigned>(column + i) < static_cast<unsigned>(tile_.n);
      if constexpr (sizeof(T) == 2) {
        store_if(exists, to, static_cast<std::uint16_t>(words[i / 2] >> i % 2 * 16));
      } else {
        store_if(exists, to, words[i]);
      }
    }
  }

  const Tile& tile_;
  int pitch_;
  /// The number of bytes to which a strip's stores are aligned. Its rows are 2 to the power `spacing_bits_` apart.
  int alignment_, spacing_bits_, strips_;
};

/// The rows of a and w are contiguous, and their strides in bytes have 32 bits.
template <class T, bool UsesTensorCores>
__global__ __launch_bounds__(panel_threads,
                             blocks_per_multiprocessor(TileKind::panel)) void panel_gemm(const Tile* __restrict__ tiles,
                                                                                         const void*, LaunchConstants) {
  for (int index = blockIdx.x; index >= 0;) {
    const Tile tile = tiles[index];
    prefetch_tile(tiles, tile.next);
    const Panels<T, UsesTensorCores> panels(tile);
    if (index == static_cast<int>(blockIdx.x)) await_earlier_kernels();
    panels.load();
    __syncthreads();
    panels.compute();
    index = tile.next;
    if (index >= 0) __syncthreads();
  }
}

}  // namespace

DeviceKernel panel_gemm_kernel(Arithmetic arithmetic, int shared_bytes) {
  return describe(arithmetic == Arithmetic::f16    ? panel_gemm<__half, true>
                  : arithmetic == Arithmetic::bf16 ? panel_gemm<__nv_bfloat16, true>
                  : arithmetic == Arithmetic::tf32 ? panel_gemm<float, true>
                                                   : panel_gemm<float, false>,
                  panel_threads, shared_bytes);
}

}  // namespace weft::inline v1::detail::gpu
