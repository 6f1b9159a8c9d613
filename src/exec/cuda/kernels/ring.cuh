// The ring of stages through which the producers of Hopper's kernels feed their consumers. Each consumer warpgroup
// multiplies 64 rows by all of the tile's columns.
//
// A stage holds 128 bytes of k for only as many rows of a and w as the launch's tiles have, so small tiles get a long
// ring. A warpgroup product reads whole boxes regardless. What it finds beyond the copied rows reaches only sums that
// are never stored.
#pragma once

#include "exec/cuda/kernels/hopper.cuh"

namespace weft::inline v1::detail::gpu {

/// What the compiler knows of a kernel.
template <class Element, TileKind Kind, bool IsTransposed>
struct HopperVariant {
  using T = Element;
  static constexpr bool is_transposed = IsTransposed, is_large = Kind == TileKind::hopper_large, can_pair = is_large;
  static constexpr int patches = is_large ? 4 : 2, step_depth = box_row_bytes / sizeof(T);
  static constexpr int warps = consumer_warps(Kind), blocks = blocks_per_multiprocessor(Kind);
  /// The consumers of the largest tile need the producer's registers, and only a whole warpgroup can give registers up.
  static constexpr int threads = 32 * (warps + (is_large ? 4 : 1));
  /// Whether the consumers have registers for the next tile's bias.
  static constexpr bool looks_ahead = Kind != TileKind::hopper_medium;
  /// How many warps fill the ring, and how many arrivals complete a stage.
  static constexpr int producer_warps = 1, filling_arrivals = 1;
  /// The number of a tile's patches is a multiple of this.
  static constexpr int patch_step = 1;
};

struct alignas(16) Barriers {
  Barrier filled[most_stages], emptied[most_stages];
  /// For each warp of a split tile, whether the other parts' sums have arrived.
  Barrier gathered[slot_warps];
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
  __device__ Sharing sharing() const { return V::can_pair ? launch_.sharing : Sharing::none; }
  __device__ bool is_paired() const { return sharing() != Sharing::none; }
  __device__ bool is_split() const { return V::warps == slot_warps && launch_.depth > 0; }

  __device__ void advance() {
    if (++stage < launch_.stages) return;
    stage = 0;
    lap ^= 1;
  }
  __device__ Barrier& filled() const { return barriers().filled[stage]; }
  __device__ void await_filled() const { filled().wait(lap); }
  __device__ void await_emptied() const { barriers().emptied[stage].wait(lap ^ 1); }
  /// Both producers of a pair write to each stage, so both need to know.
  __device__ void release(int used) const {
    const int lane = threadIdx.x % 32;
    if (!is_paired() && lane == 0) barriers().emptied[used].arrive();
    if (is_paired() && lane < 2) barriers().emptied[used].arrive_in(lane);
  }

  /// The first producer warp initialises the barriers, and continues without waiting unless it is in a cluster. The
  /// other warps wait for the initialisation in `await`, as late as they can.
  __device__ void announce() const {
    if (elect_one_lane()) {
#pragma unroll
      for (int i = 0; i < most_stages; ++i) {
        barriers().filled[i].init(V::filling_arrivals);
        barriers().emptied[i].init(is_paired() ? 2 * V::warps : V::warps);
      }
#pragma unroll
      for (int i = 0; i < slot_warps && is_split(); ++i) barriers().gathered[i].init(1);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    if (is_paired() || is_split()) return meet_cluster();
    asm volatile("bar.arrive 1, %0;" ::"n"(32 * (V::warps + V::producer_warps)) : "memory");
  }
  __device__ void await() const {
    if (is_paired() || is_split()) return meet_cluster();
    asm volatile("bar.sync 1, %0;" ::"n"(32 * (V::warps + V::producer_warps)) : "memory");
  }
  __device__ static void meet_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

  int stage = 0, lap = 0;

 private:
  __device__ static std::byte* memory() {
    extern __shared__ __align__(1024) std::byte stages[];  // The swizzle repeats after 1024 bytes.
    return stages;
  }
  __device__ int stage_bytes() const { return (launch_.shape.rows + launch_.shape.columns) * box_row_bytes; }

  const LaunchConstants& launch_;
};

/// Multiplies with the narrowest instruction that covers `patches`, which is at most `Patches`.
template <class V, int Patches>
__device__ __forceinline__ void multiply_tile(Ring<V>& ring, int k, int patches, int group,
                                              float (&sums)[32 * V::patches]) {
  if constexpr (Patches > V::patch_step) {
    if (patches < Patches) return multiply_tile<V, Patches - V::patch_step>(ring, k, patches, group, sums);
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
    // A warpgroup product needs a fence to see what threads, rather than the copy engine, have copied.
    if constexpr (V::filling_arrivals > 1) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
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

/// Adds a tile's products to the warpgroup's sums. A warpgroup without patches only lets the tile's stages pass.
template <class V>
__device__ __forceinline__ void consume_tile(Ring<V>& ring, int k, int patches, int group,
                                             float (&sums)[32 * V::patches]) {
  if (patches > 0) {
    pin(sums);
    return multiply_tile<V, V::patches>(ring, k, patches, group, sums);
  }
  for (int depth = 0; depth < k; depth += V::step_depth, ring.advance()) {
    ring.await_filled();
    __syncwarp();
    ring.release(ring.stage);
  }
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

#endif

}  // namespace weft::inline v1::detail::gpu
