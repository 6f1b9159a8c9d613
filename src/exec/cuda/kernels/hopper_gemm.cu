// Products of aligned halves, or of aligned floats in TF32, on Hopper. One producer thread has the copy engine (TMA)
// fill a ring of stages, and runs ahead into the next tiles. Each consumer warpgroup multiplies 64 rows by all of the
// tile's columns.
//
// A stage holds 128 bytes of k for only as many rows of a and w as the launch's tiles have, so small tiles get a long
// ring. A warpgroup product reads whole boxes regardless. What it finds beyond the copied rows reaches only sums that
// are never stored.
#include "exec/cuda/kernels/float_epilogue.cuh"
#include "exec/cuda/kernels/result_copier.cuh"
#include "exec/cuda/kernels/split.cuh"

namespace weft::inline v1::detail::gpu {

/// What the compiler knows of a kernel. In the anonymous namespace, nvcc would warn of the members that only Hopper
/// uses.
template <class Element, TileKind Kind, bool IsTransposed>
struct HopperVariant {
  using T = Element;
  static constexpr bool is_transposed = IsTransposed, is_large = Kind == TileKind::hopper_large;
  static constexpr int patches = is_large ? 4 : 2, step_depth = box_row_bytes / sizeof(T);
  static constexpr int warps = consumer_warps(Kind), blocks = blocks_per_multiprocessor(Kind);
  /// The consumers of the largest tile need the producer's registers, and only a whole warpgroup can give registers up.
  static constexpr int threads = 32 * (warps + (is_large ? 4 : 1));
};

namespace {

struct Barriers {
  Barrier filled[most_stages], emptied[most_stages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// One thread's position in the ring. Shared memory holds the stages, then each warp's staging memory, and then the
/// barriers. The staging memory also covers what a product reads beyond the last stage.
template <class V>
class Ring {
 public:
  __device__ explicit Ring(const LaunchConstants& launch) : launch_(launch) {}

  __device__ std::uint32_t a() const { return shared_address(memory()) + stage * stage_bytes(); }
  __device__ std::uint32_t w() const { return a() + launch_.shape.rows * box_row_bytes; }
  __device__ std::byte* staging(int warp) const {
    return memory() + launch_.stages * stage_bytes() + warp * launch_.staging_bytes;
  }
  __device__ Barriers& barriers() const { return *reinterpret_cast<Barriers*>(staging(V::warps)); }
  __device__ Sharing sharing() const { return V::is_large ? launch_.sharing : Sharing::none; }
  __device__ bool is_paired() const { return sharing() != Sharing::none; }

  __device__ void advance() {
    if (++stage < launch_.stages) return;
    stage = 0;
    lap ^= 1;
  }
  __device__ void await_filled() const { barriers().filled[stage].wait(lap); }
  __device__ void await_emptied() const { barriers().emptied[stage].wait(lap ^ 1); }
  /// Both producers of a pair write to each stage, so both need to know.
  __device__ void release(int used) const {
    const int lane = threadIdx.x % 32;
    if (!is_paired() && lane == 0) barriers().emptied[used].arrive();
    if (is_paired() && lane < 2) barriers().emptied[used].arrive_in(lane);
  }

  /// The producer's warp initialises the barriers, and continues without waiting unless it has a partner. The consumer
  /// warps wait for the initialisation in `await`, as late as they can.
  __device__ void announce() const {
    if (const int lane = threadIdx.x % 32; lane < most_stages) {
      barriers().filled[lane].init(1);
      barriers().emptied[lane].init(is_paired() ? 2 * V::warps : V::warps);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    if (is_paired()) return meet_partner();
    asm volatile("bar.arrive 1, %0;" ::"n"(32 * (V::warps + 1)) : "memory");
  }
  __device__ void await() const {
    if (is_paired()) return meet_partner();
    asm volatile("bar.sync 1, %0;" ::"n"(32 * (V::warps + 1)) : "memory");
  }
  __device__ static void meet_partner() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

  int stage = 0, lap = 0;

 private:
  __device__ static std::byte* memory() {
    extern __shared__ __align__(1024) std::byte stages[];  // The swizzle repeats after 1024 bytes.
    return stages;
  }
  __device__ int stage_bytes() const { return (launch_.shape.rows + launch_.shape.columns) * box_row_bytes; }

  const LaunchConstants& launch_;
};

__device__ inline void acquire_operands(const TensorMaps& maps) {
  maps.a.acquire();
  maps.w.acquire();
  maps.a.prefetch();
  maps.w.prefetch();
}

template <class V>
__device__ __forceinline__ void fill_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                          const LaunchConstants& launch) {
  int acquired = launch.has_many_maps ? blockIdx.x : 0;
  acquire_operands(maps[acquired]);
  Tile tile = tiles[blockIdx.x];
  ring.announce();
  if (threadIdx.x % 32 != 0) return;
  await_earlier_kernels();
  const bool shares_a = ring.sharing() == Sharing::a, shares_w = ring.sharing() == Sharing::w;
  const int rank = blockIdx.x % 2;
  for (;; tile = tiles[tile.next]) {
    if (tile.next >= 0) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].k));
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].maps));
      asm volatile("prefetch.global.L1 [%0];" ::"l"(&tiles[tile.next].part));
    }
    if (tile.maps != acquired) acquire_operands(maps[acquired = tile.maps]);
    const auto& [a, w, c] = maps[acquired];
    const int a_skip = shares_a ? rank * tile.copied_rows / 2 : 0,
              w_skip = shares_w ? rank * tile.copied_columns / 2 : 0;
    const int start = tile.part * launch.depth;
#pragma unroll 1
    for (int depth = start; depth < start + tile.k; depth += V::step_depth, ring.advance()) {
      ring.await_emptied();
      Barrier& filled = ring.barriers().filled[ring.stage];
      filled.arrive_and_expect((tile.copied_rows + tile.copied_columns) * box_row_bytes);
      a.load(ring.a() + a_skip * box_row_bytes, depth, tile.row + a_skip, tile.a_place, filled, shares_a);
      if constexpr (V::is_transposed) {
#pragma unroll 1
        for (int i = shares_w ? rank * box_side : 0; i < tile.copied_columns; i += shares_w ? 2 * box_side : box_side)
          w.load(ring.w() + i * box_row_bytes, tile.column + i, depth, tile.w_place, filled, shares_w);
      } else {
        w.load(ring.w() + w_skip * box_row_bytes, depth, tile.column + w_skip, tile.w_place, filled, shares_w);
      }
    }
    if (tile.next < 0) break;
  }
  // The block must not end while its partner's consumers can still arrive at its barriers.
  for (int i = 0; ring.is_paired() && i < launch.stages; ++i, ring.advance()) ring.await_emptied();
}

/// Multiplies with the narrowest instruction that covers `patches`, which is at most `Patches`.
template <class V, int Patches>
__device__ __forceinline__ void multiply_tile(Ring<V>& ring, int k, int patches, int group,
                                              float (&sums)[32 * V::patches]) {
  if constexpr (Patches > 1) {
    if (patches < Patches) return multiply_tile<V, Patches - 1>(ring, k, patches, group, sums);
  }
  // An instruction takes a quarter of a stage, and the last stage may need fewer than four.
  constexpr int slice = V::step_depth / 4;
  int previous = -1;
  const auto multiply = [&](int first, int count) {
    const std::uint64_t a = box_descriptor(ring.a() + group * box_bytes), w = box_descriptor(ring.w());
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < count; ++i) {
      start_product<typename V::T, Patches, V::is_transposed>(sums, a + 2 * (first + i),
                                                              w + 2 * (first + i) * (V::is_transposed ? box_side : 1));
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
  };
  const auto step = [&](auto multiply_stage) {
    ring.await_filled();
    multiply_stage();
    if (previous >= 0) ring.release(previous);
    previous = ring.stage;
    ring.advance();
  };
#pragma unroll 1
  for (; k > 3 * slice; k -= V::step_depth) step([&] { multiply(0, 4); });
  if (k > 0) {
    step([&] {
#pragma unroll 1
      for (int i = 0; i * slice < k; ++i) multiply(i, 1);
    });
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
  ring.release(previous);
}

/// A tile of which each lane of a warp holds one word, so that a warp can afford to load its tiles well ahead. The
/// operands are left out. All lanes must call the member functions together.
class HeldTile {
 public:
  /// Holds an empty tile if `index` is negative.
  __device__ HeldTile(const Tile* tiles, int index) {
    const int lane = threadIdx.x % 32, word = lane < head ? lane : min(lane + skipped, int{sizeof(Tile) / 4 - 1});
    word_ = index >= 0 ? reinterpret_cast<const int*>(tiles + index)[word] : lane == offsetof(Tile, next) / 4 ? -1 : 0;
  }

  /// Returns a tile in which only the given fields are set.
  template <auto... Fields>
  __device__ __forceinline__ Tile with() const {
    Tile tile;
    (fetch(tile, tile.*Fields), ...);
    return tile;
  }

 private:
  static constexpr int head = offsetof(Tile, a) / 4, skipped = offsetof(Tile, bias) / 4 - head;
  static_assert(sizeof(Tile) / 4 - skipped <= 32);

  template <class Field>
  __device__ __forceinline__ void fetch(const Tile& tile, Field& field) const {
    const int offset = static_cast<int>(reinterpret_cast<const char*>(&field) - reinterpret_cast<const char*>(&tile));
    int words[(sizeof(Field) + 3) / 4];
#pragma unroll
    for (int i = 0; i < (sizeof(Field) + 3) / 4; ++i)
      words[i] = __shfl_sync(whole_warp, word_, offset / 4 + i - (offset / 4 < head ? 0 : skipped)) >> offset % 4 * 8;
    memcpy(&field, words, sizeof(Field));
  }

  int word_;
};

/// Stores a warp's results without the copy engine, which works for any epilogue and any c.
template <class T, int Patches>
__device__ __forceinline__ void store_results(const Tile& tile, int row, float (&sums)[32 * Patches],
                                              BiasPair<T> (&bias)[Patches], std::byte* staging) {
#pragma unroll 1
  for (int column = 0; column < tile.n; column += box_side) {
    if constexpr (std::is_same_v<T, float>) {
      // Staging eight rows at a time leaves more shared memory to the ring.
      static_assert((7 * staging_pitch + box_side) * sizeof(float) == float_staging_bytes);
      float *const staged = reinterpret_cast<float*>(staging), own_bias[4];
      float2* const own = reinterpret_cast<float2*>(staged + threadIdx.x % 32 / 4 * staging_pitch) + threadIdx.x % 4;
      OwnColumns(tile).fetch_bias(tile, 0, column, own_bias);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int j = 0; j < 32; j += 4)
          own[j] = half == 0 ? float2{sums[j], sums[j + 1]} : float2{sums[j + 2], sums[j + 3]};
        __syncwarp();
        finish_rows(tile, row + 8 * half, 8, column, staged, own_bias);
        __syncwarp();
      }
      // The next patch moves to the front, since an index that is not constant would put all sums in local memory.
#pragma unroll
      for (int i = 32; i < 32 * Patches; ++i) sums[i - 32] = sums[i];
    } else {
      StagedPatch<T>(tile, row, column, staging).finish(sums, column / box_side, bias[0]);
#pragma unroll
      for (int p = 1; p < Patches; ++p) bias[p - 1] = bias[p];
    }
  }
}

template <class V>
__device__ __forceinline__ void empty_ring(Ring<V> ring, const Tile* tiles, const TensorMaps* maps,
                                           const LaunchConstants& launch, int warp) {
  using T = typename V::T;
  const int group = warp / 4, row = warp * patch_rows;
  ResultCopier copier(ring.staging(warp), maps, launch);
  // A tile may take less time than a load from memory, so its bias is loaded one tile ahead, and the tile itself two.
  BiasPair<T> bias[V::patches], next_bias[V::patches];
  const auto fetch_next_bias = [&](const HeldTile& held) {
    const Tile tile = held.with<&Tile::n, &Tile::bias>();
#pragma unroll
    for (int p = 0; p < V::patches; ++p) next_bias[p] = fetch_bias<T>(tile, p * box_side);
  };
  HeldTile current(tiles, blockIdx.x);
  ring.await();
  HeldTile next(tiles, current.with<&Tile::next>().next);
  await_earlier_kernels();
  fetch_next_bias(current);
  for (bool is_last = false; !is_last;) {
    // The compiler overlaps products only if it can see that all threads of a warp take the same branches, as it can
    // for the results of shuffles.
    const Tile sizes = current.with<&Tile::m, &Tile::n, &Tile::k, &Tile::next, &Tile::maps>();
    const HeldTile held = current, after(tiles, next.with<&Tile::next>().next);
    is_last = sizes.next < 0;
    if (launch.copies_results) copier.acquire(sizes.maps);
    float sums[32 * V::patches] = {};
    if (group * box_side < sizes.m && sizes.n > 0) {
      pin(sums);
      multiply_tile<V, V::patches>(ring, sizes.k, (sizes.n + box_side - 1) / box_side, group, sums);
    } else {
      for (int depth = 0; depth < sizes.k; depth += V::step_depth, ring.advance()) {
        ring.await_filled();
        __syncwarp();
        ring.release(ring.stage);
      }
    }
#pragma unroll
    for (int p = 0; p < V::patches; ++p) bias[p] = next_bias[p];
    if (!is_last) fetch_next_bias(next);
    bool has_results = row < sizes.m;
    if (V::warps == slot_warps && has_results && launch.depth > 0)
      has_results = gather_parts(held.with<&Tile::part, &Tile::parts, &Tile::first_slot>(), launch, sums);
    if (has_results && launch.copies_results) {
      copier.copy<T>(held.with<&Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::row, &Tile::column,
                               &Tile::c_place>(),
                     row, sums, bias);
    } else if (has_results) {
      store_results<T>(
          held.with<&Tile::m, &Tile::n, &Tile::alpha, &Tile::beta, &Tile::activation, &Tile::bias, &Tile::c>(), row,
          sums, bias, ring.staging(warp));
    }
    current = next;
    next = after;
  }
  if (launch.copies_results) await_stores<0>();
}

#endif

template <class V>
__global__ __launch_bounds__(V::threads, V::blocks) void hopper_gemm(const Tile* __restrict__ tiles,
                                                                     const TensorMaps* maps,
                                                                     const __grid_constant__ LaunchConstants launch) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
  const Ring<V> ring(launch);
  if (warp >= V::warps) {
    if constexpr (V::is_large) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == V::warps) return fill_ring(ring, tiles, maps, launch);
    if (ring.is_paired()) ring.meet_partner();
  } else {
    if constexpr (V::is_large) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    empty_ring(ring, tiles, maps, launch, warp);
  }
#else
  __trap();
#endif
}

template <class T, bool IsTransposed>
DeviceKernel hopper_gemm_of(TileKind kind) {
  const auto of = []<class V>(V) { return describe(hopper_gemm<V>, V::threads, sizeof(Barriers)); };
  return kind == TileKind::hopper_small    ? of(HopperVariant<T, TileKind::hopper_small, IsTransposed>())
         : kind == TileKind::hopper_medium ? of(HopperVariant<T, TileKind::hopper_medium, IsTransposed>())
                                           : of(HopperVariant<T, TileKind::hopper_large, IsTransposed>());
}

}  // namespace

DeviceKernel hopper_gemm_kernel(TileKind kind, Arithmetic arithmetic, bool w_is_transposed) {
  if (arithmetic == Arithmetic::tf32) return hopper_gemm_of<float, false>(kind);
  if (arithmetic == Arithmetic::f16)
    return w_is_transposed ? hopper_gemm_of<__half, true>(kind) : hopper_gemm_of<__half, false>(kind);
  return w_is_transposed ? hopper_gemm_of<__nv_bfloat16, true>(kind) : hopper_gemm_of<__nv_bfloat16, false>(kind);
}

}  // namespace weft::inline v1::detail::gpu
