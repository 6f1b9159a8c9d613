// The interface between the host and the GEMM kernels. A group is cut into tiles, each of which fully describes a small
// product. Block b of a launch computes tile b, and then follows `next`.
#pragma once

#include <cstdint>

#include "weft/exec/matrix.hpp"

#ifdef __CUDACC__
#define WEFT_ON_BOTH_SIDES __host__ __device__
#else
#define WEFT_ON_BOTH_SIDES
#endif

namespace weft::inline v1::detail::gpu {

/// c[m, n] = activation(alpha * a[m, k] w[n, k]ᵀ + beta * bias[m, n]). `beta` is 0 if the bias is null.
struct alignas(16) Tile {
  std::int32_t m = 0, n = 0, k = 0;
  /// The index of the block's next tile, or negative if this tile is the block's last.
  std::int32_t next = -1;
  cpu::Matrix<const void> a{}, w{}, bias{};
  cpu::Matrix<void> c{};
  float alpha = 1, beta = 0;
  cpu::Activation activation = cpu::Activation::none;
  /// The member that the tile was cut from and the tile's position in it, for a kernel that reads through tensor maps.
  std::int32_t member = 0, row = 0, column = 0;
};

/// Whether rows are contiguous and begin at multiples of 16 bytes, so that they can be moved 16 bytes at a time.
template <class Void>
WEFT_ON_BOTH_SIDES inline bool has_aligned_rows(const cpu::Matrix<Void>& matrix, std::size_t item_size) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_stride * item_size;
  return matrix.column_stride == 1 && bits % 16 == 0;
}

enum class TileKind {
  dot,     ///< For a few results of long sums. The threads of a block divide k among them.
  small,   ///< For any operands.
  large,   ///< For any operands, with half as many loads for each multiplication as `small`.
  hopper,  ///< For aligned halves only. The copy engine (TMA) feeds warpgroup products.
};

struct TileShape {
  int rows, columns;
};

constexpr TileShape shape_of(TileKind kind) {
  constexpr TileShape shapes[] = {{4, 4}, {64, 64}, {128, 128}, {128, 256}};
  return shapes[static_cast<int>(kind)];
}

/// Halves (f16 and bf16 elements) are copied in square boxes with this side, so a row of a box is 128 bytes.
inline constexpr int box_side = 64;

enum class Arithmetic { f32, tf32, bf16, f16 };

}  // namespace weft::inline v1::detail::gpu
