// The loops that move elements: copies, lookups, scatters and sorts.
#pragma once

#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {

/// Moves `size` bytes, a power of two up to 16, in the largest words that the addresses allow.
__device__ __forceinline__ void move_item(std::byte* to, const std::byte* from, unsigned size) {
  const unsigned bits = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | size;
  if (bits % 16 == 0) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
    return;
  }
  const auto move = [&]<class Word>(Word) {
#pragma unroll 1
    for (unsigned i = 0; i < size; i += sizeof(Word))
      *reinterpret_cast<Word*>(to + i) = *reinterpret_cast<const Word*>(from + i);
  };
  bits % 8 == 0   ? move(uint2{})
  : bits % 4 == 0 ? move(std::uint32_t{})
  : bits % 2 == 0 ? move(std::uint16_t{})
                  : move(std::uint8_t{});
}

__device__ __noinline__ inline void add_item(std::byte* to, const std::byte* from, Element element, float factor) {
  const auto add = [&]<class T>(T) {
    const T addend = *reinterpret_cast<const T*>(from);
    if constexpr (std::is_integral_v<T>) {
      atomicAdd(reinterpret_cast<T*>(to), addend * static_cast<T>(static_cast<std::int64_t>(factor)));
    } else {
      atomicAdd(reinterpret_cast<T*>(to), static_cast<T>(factor * static_cast<float>(addend)));
    }
  };
  element == Element::f32    ? add(float{})
  : element == Element::bf16 ? add(__nv_bfloat16{})
  : element == Element::f16  ? add(__half{})
  : element == Element::i32  ? add(0U)
                             : add(0ULL);
}

__device__ __forceinline__ void run_copy(const DeviceLoop& loop) {
  const std::int64_t to_step = loop.views[0].strides[0], from_step = loop.views[1].strides[0];
  const std::uint32_t size = loop.item_size;
  for_each_run<2, 1>(loop, [&](std::byte* const(&starts)[2], std::uint32_t position) {
    move_item(starts[0] + position * to_step, starts[1] + position * from_step, size);
  });
}

/// An index that is out of range reads zeros, or writes nothing.
__device__ __forceinline__ void run_move(const DeviceLoop& loop, Faults* faults) {
  const LoopArguments& arguments = loop.arguments;
  const bool reads = arguments.kind == LoopKind::copy;
  for_each_run<loop_views, 1>(loop, [&](std::byte* const(&starts)[loop_views], std::uint32_t position) {
    const auto element_of = [&](int view) { return starts[view] + position * loop.views[view].strides[0]; };
    std::int64_t offset = 0;
    bool is_in_range = true;
#pragma unroll
    for (int k = 0; k + 2 < loop_views; ++k) {
      if (k >= arguments.arity) break;
      const std::int64_t size = loop.sizes[loop.rank + k],
                         given = load_integer(element_of(k + 2), loop.views[k + 2].element);
      const auto index = static_cast<std::uint64_t>(given < 0 && arguments.counts_from_end ? given + size : given);
      is_in_range &= index < static_cast<std::uint64_t>(size);
      offset += static_cast<std::int64_t>(index * loop.views[reads ? 1 : 0].strides[loop.rank + k]);
    }
    if (!is_in_range) {
      faults->index = 1;
#pragma unroll 1
      for (unsigned i = 0; reads && i < loop.item_size; ++i) element_of(0)[i] = {};
    } else if (arguments.kind == LoopKind::scatter_add) {
      add_item(element_of(0) + offset, element_of(1), loop.views[0].element, arguments.alpha);
    } else {
      move_item(element_of(0) + (reads ? 0 : offset), element_of(1) + (reads ? offset : 0), loop.item_size);
    }
  });
}

/// Returns an integer that orders elements as ATen does: NaN is larger than any number, and both zeros are equal.
__device__ __forceinline__ std::int64_t sort_key(const std::byte* at, Element element) {
  if (element <= Element::i64) return load_integer(at, element);
  const float x = element == Element::f32    ? *reinterpret_cast<const float*>(at)
                  : element == Element::bf16 ? static_cast<float>(*reinterpret_cast<const __nv_bfloat16*>(at))
                                             : static_cast<float>(*reinterpret_cast<const __half*>(at));
  const std::int64_t size = __float_as_uint(fabsf(x));
  return x != x ? std::numeric_limits<std::int64_t>::max() : x < 0 ? -size : size;
}

/// An element's place in the result is the number of elements of its row that come before it. Equal elements keep their
/// order. The results have one further dimension, for the places that are kept.
__device__ __forceinline__ void run_sort(const DeviceLoop& loop) {
  const DeviceView &values = loop.views[0], &x = loop.views[1], &positions = loop.views[4];
  const std::int64_t flip = loop.arguments.descends ? -1 : 0, step = x.strides[0];
  const std::uint32_t length = loop.sizes[0], kept = loop.sizes[loop.rank];
  const Element element = x.element;
  for_each_run<5, 1>(loop, [&](std::byte* const(&starts)[5], std::uint32_t position) {
    const std::int64_t own = sort_key(starts[1] + position * step, element) ^ flip;
    std::uint32_t place = 0;
#pragma unroll 1
    for (std::uint32_t first = 0; first < length && place < kept; first += 4) {
#pragma unroll
      for (std::uint32_t i = first; i < first + 4; ++i) {
        const std::int64_t other = sort_key(starts[1] + (i < length ? i : position) * step, element) ^ flip;
        place += other < own || (other == own && i < position);
      }
    }
    if (place >= kept) return;
    move_item(starts[0] + place * values.strides[loop.rank], starts[1] + position * step, x.item_size);
    *reinterpret_cast<std::int64_t*>(starts[4] + place * positions.strides[loop.rank]) = position;
  });
}

}  // namespace weft::inline v1::detail::gpu
