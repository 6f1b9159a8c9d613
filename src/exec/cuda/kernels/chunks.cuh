// Loads chunks of 16 bytes from the rows of an operand, whatever their strides and alignment.
#pragma once

#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {

/// Four rows, of which the last two are loaded only if `all` is set. Each is less than 4 GB from `start`.
template <class T>
struct ChunkRows {
  static constexpr int chunk = 16 / sizeof(T);

  const std::byte* start;
  /// The distance in bytes between the elements of a row, and from the start to each row.
  std::uint32_t step, offsets[4];

  __device__ __forceinline__ bool is_aligned() const {
    const auto bits = reinterpret_cast<std::uintptr_t>(start) | offsets[0] | offsets[1] | offsets[2] | offsets[3];
    return step == sizeof(T) && bits % 16 == 0;
  }

  __device__ __forceinline__ void load_aligned(int position, bool all, uint4 (&chunks)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      chunks[i] = i < 2 || all ? *reinterpret_cast<const uint4*>(at(i, position * sizeof(T))) : uint4{};
  }

  /// Loads the chunks at `first + own` in rows of `length` elements, with zeros beyond the end. The warp loads the
  /// `count` elements from `first` on, and all its lanes do so in the same way.
  __device__ __forceinline__ void load(int first, int count, int own, int length, bool all, uint4 (&chunks)[4]) const {
    const int position = first + own;
    if (length % chunk == 0 || first + count <= length) {
      if (__all_sync(whole_warp, is_aligned())) {
#pragma unroll
        for (int i = 0; i < 4; ++i) chunks[i] = {};
        if (position < length) load_aligned(position, all, chunks);
        return;
      }
    }
    // Away from its ends, a contiguous row holds both aligned chunks that the wanted one straddles.
    if (step == sizeof(T) && first >= chunk && first + count + chunk <= length) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const std::byte* const from = at(i, position * sizeof(T));
        const unsigned shift = reinterpret_cast<std::uintptr_t>(from) % 16;
        const auto* const both = reinterpret_cast<const uint4*>(from - shift);
        chunks[i] = i < 2 || all ? shifted(both[0], both[1], shift) : uint4{};
      }
      return;
    }
    using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto element = [&](int j) -> std::uint32_t {
        return (i < 2 || all) && position + j < length ? *reinterpret_cast<const Bits*>(at(i, (position + j) * step))
                                                       : 0;
      };
      const auto word = [&](int j) { return sizeof(T) == 2 ? element(2 * j) | element(2 * j + 1) << 16 : element(j); };
      chunks[i] = {word(0), word(1), word(2), word(3)};
    }
  }

 private:
  __device__ __forceinline__ const std::byte* at(int row, std::uint32_t offset) const {
    return start + (offsets[row] + offset);
  }
};

}  // namespace weft::inline v1::detail::gpu
