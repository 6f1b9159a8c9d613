// Sorts rows into their groups, cuts the groups into tiles, and adds up picked rows.
#include "exec/cuda/kernels/common.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

/// Returns the group of a choice, or -1 if its id is out of range.
__device__ inline int group_of(const Routing& routing, int choice) {
  const std::int64_t id = routing.has_wide_ids ? in_global(static_cast<const std::int64_t*>(routing.ids))[choice]
                                               : in_global(static_cast<const std::int32_t*>(routing.ids))[choice];
  return id >= 0 && id < routing.groups ? static_cast<int>(id) : -1;
}

/// Adds the choices from `first` to `end` to the counts of their groups.
__device__ inline void count_choices(const Routing& routing, int first, int end, int* counts) {
  constexpr int batch = 8;
#pragma unroll 1
  for (first += threadIdx.x; first < end; first += batch * blockDim.x) {
    int groups[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) groups[i] = group_of(routing, min(first + i * int(blockDim.x), end - 1));
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (groups[i] >= 0 && first + i * int(blockDim.x) < end) atomicAdd(&counts[groups[i]], 1);
    }
  }
}

/// Combines the values of all lanes up to this one.
template <class Combine>
__device__ inline int scan_warp(int value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(whole_warp, value, distance);
    if (threadIdx.x % 32 >= distance) value = combine(value, earlier);
  }
  return value;
}

/// A block's own copy of the groups' sizes. Each block works them out for itself, so that no block waits for another.
class Groups {
 public:
  __device__ Groups(const Routing& routing, const RoutedTiles& launch, int* memory)
      : routing_(routing),
        launch_(launch),
        ends_(memory),
        next_rows_(ends_ + routing.groups),
        strip_ends_(next_rows_ + routing.groups) {
    for (int i = threadIdx.x; i < 2 * routing.groups; i += blockDim.x) memory[i] = 0;
    __syncthreads();
  }

  /// Finds the groups' ends, and gives rows to the block's share of the choices. Which row of its group a choice gets
  /// depends on timing, but has no effect on its results.
  __device__ void sort_choices() const {
    const auto boundary = [&](int block) { return static_cast<int>(std::int64_t{routing_.rows} * block / gridDim.x); };
    const int first = boundary(blockIdx.x), end = boundary(blockIdx.x + 1);
    count_choices(routing_, 0, first, next_rows_);
    count_choices(routing_, first, routing_.rows, ends_);
    __syncthreads();
    find_ends([&](int group, int start) {
      const int size = group < routing_.groups ? next_rows_[group] + ends_[group] : 0;
      const int own_end = start + scan_warp(size, [](int a, int b) { return a + b; });
      if (group < routing_.groups) next_rows_[group] += own_end - size;
      return own_end;
    });
    for (int i = first + threadIdx.x; i < end; i += blockDim.x) {
      const int group = group_of(routing_, i), row = group < 0 ? -1 : atomicAdd(&next_rows_[group], 1);
      routing_.places[i] = row;
      if (row >= 0) routing_.sources[row] = i / routing_.choices;
      if (row < 0) report();
      if (i >= ends_[routing_.groups - 1]) routing_.sources[i] = -1;
    }
  }

  __device__ void read_ends() const {
    for (int group = threadIdx.x; group < routing_.groups; group += blockDim.x) ends_[group] = routing_.ends[group];
    __syncthreads();
    find_ends([&](int group, int start) {
      const int given = group < routing_.groups ? ends_[group] : routing_.rows;
      const int end = scan_warp(max(min(given, routing_.rows), start), [](int a, int b) { return max(a, b); });
      if (end != given) report();
      return end;
    });
  }

  __device__ int tile_count() const { return strip_ends_[routing_.groups - 1] * launch_.across; }

  /// Returns one of the launch's tiles, which are ordered by group, and within a group by band.
  __device__ Tile tile_at(const Tile* members, int index) const {
    int group = 0;
    for (int last = routing_.groups - 1; group < last;) {
      const int middle = (group + last) / 2;
      strip_ends_[middle] * launch_.across > index ? last = middle : group = middle + 1;
    }
    const int first_strip = group > 0 ? strip_ends_[group - 1] : 0, start = group > 0 ? ends_[group - 1] : 0;
    const int strips = strip_ends_[group] - first_strip, band = min(band_rows / launch_.shape.rows, strips);
    index -= first_strip * launch_.across;
    const int top = index / (band * launch_.across) * band, height = min(band, strips - top);
    index -= top * launch_.across;
    Tile member = members[group];
    member.m = ends_[group];
    return tile_of(member, start + (top + index % height) * launch_.shape.rows, index / height * launch_.shape.columns,
                   0, launch_.shape, routing_.item_size);
  }

 private:
  /// The first warp takes 32 groups at a time. `end_of(group, start)` gets the row at which the 32 groups start.
  template <class EndOf>
  __device__ __forceinline__ void find_ends(EndOf end_of) const {
    for (int first = 0, rows = 0, strips = 0; threadIdx.x < 32 && first < routing_.groups; first += 32) {
      const int group = first + threadIdx.x, end = end_of(group, rows), previous = __shfl_up_sync(whole_warp, end, 1);
      const int own_strips = (end - (threadIdx.x == 0 ? rows : previous) + launch_.shape.rows - 1) / launch_.shape.rows;
      strips += scan_warp(own_strips, [](int a, int b) { return a + b; });
      if (group < routing_.groups) ends_[group] = end, strip_ends_[group] = strips;
      rows = __shfl_sync(whole_warp, end, 31);
      strips = __shfl_sync(whole_warp, strips, 31);
    }
    __syncthreads();
  }

  __device__ void report() const {
    if (routing_.out_of_range) *routing_.out_of_range = 1;
  }

  const Routing& routing_;
  const RoutedTiles& launch_;
  /// For each group: its end, the next row that this block gives out, and the number of strips up to its end. A strip
  /// is a row of tiles.
  int *ends_, *next_rows_, *strip_ends_;
};

/// Each launch has the same number of this kernel's blocks to write its tiles.
__global__ __launch_bounds__(1024) void route(const Tile* __restrict__ members, const void*,
                                              const __grid_constant__ Routing routing) {
  extern __shared__ int group_memory[];
  const int own = blockIdx.x % routing.launch_count, writers = gridDim.x / routing.launch_count;
  const RoutedTiles& launch = routing.launches[own];
  const Groups groups(routing, launch, group_memory);
  await_earlier_kernels();
  routing.ends ? groups.read_ends() : groups.sort_choices();
  const int count = groups.tile_count();
  for (int i = blockIdx.x / routing.launch_count + threadIdx.x * writers; i < max(count, launch.blocks);
       i += blockDim.x * writers) {
    Tile tile = i < count ? groups.tile_at(members + own * routing.groups, i) : Tile();
    if (i + launch.blocks < count) tile.next = i + launch.blocks;
    launch.tiles[i] = tile;
  }
}

/// Each thread computes `Count` adjacent results, which are one element or 16 aligned bytes.
template <class T, int Count>
__global__ __launch_bounds__(mix_threads) void mix_rows(const void*, const void*, RowMix mix) {
  using Piece = std::conditional_t<Count == 1, T, uint4>;
  constexpr int batch = 8;
  const std::int64_t index = std::int64_t{blockIdx.x} * mix_threads + threadIdx.x, row = index / (mix.columns / Count);
  const int column = static_cast<int>(index - row * (mix.columns / Count)) * Count;
  await_earlier_kernels();
  if (row >= mix.rows) return;
  float sums[Count] = {};
#pragma unroll 1
  for (int first = 0; first < mix.addends; first += batch) {
    int picks[batch];
    float weights[batch];
    Piece pieces[batch];
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      const std::int64_t at = row * mix.addends + min(first + j, mix.addends - 1);
      picks[j] = first + j < mix.addends ? in_global(mix.picks)[at] : -1;
      weights[j] = !mix.weights            ? 1
                   : mix.has_float_weights ? in_global(static_cast<const float*>(mix.weights))[at]
                                           : static_cast<float>(in_global(static_cast<const T*>(mix.weights))[at]);
    }
#pragma unroll
    for (int j = 0; j < batch; ++j)
      pieces[j] = picks[j] < 0 ? Piece() : *reinterpret_cast<const Piece*>(element_at<T>(mix.from, picks[j], column));
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      float values[Count];
      if constexpr (Count == 1) {
        values[0] = static_cast<float>(pieces[j]);
      } else {
        unpack<T>(pieces[j], values);
      }
#pragma unroll
      for (int e = 0; e < Count; ++e) sums[e] = fmaf(picks[j] < 0 ? 0 : weights[j], values[e], sums[e]);
    }
  }
  if constexpr (Count == 1) {
    *element_at<T>(mix.to, row, column) = T(sums[0]);
  } else {
    *reinterpret_cast<uint4*>(element_at<T>(mix.to, row, column)) = pack<T>(sums);
  }
}

template <class T>
DeviceKernel mix_rows_of(bool in_chunks) {
  return describe(in_chunks ? mix_rows<T, 16 / sizeof(T)> : mix_rows<T, 1>, mix_threads);
}

}  // namespace

DeviceKernel routing_kernel() { return describe(route, 1024); }

DeviceKernel row_mix_kernel(Arithmetic arithmetic, bool in_chunks) {
  return arithmetic == Arithmetic::f16    ? mix_rows_of<__half>(in_chunks)
         : arithmetic == Arithmetic::bf16 ? mix_rows_of<__nv_bfloat16>(in_chunks)
                                          : mix_rows_of<float>(in_chunks);
}

}  // namespace weft::inline v1::detail::gpu
