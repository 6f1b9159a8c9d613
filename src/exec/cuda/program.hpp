// A list of launches, with the tables that tell their blocks what to do.
#pragma once

#include <algorithm>
#include <functional>
#include <variant>
#include <vector>

#include "exec/cuda/kernels/kernels.hpp"
#include "exec/cuda/runtime.hpp"

namespace weft::inline v1::detail::gpu {

/// Lets all launches of the kernel have up to `bytes` of shared memory. A later call replaces the limit.
Status grant_shared_memory(const DeviceKernel& kernel, int bytes);

/// Makes a multiprocessor that runs the kernel set aside as much shared memory as it can, at the cost of its L1 cache.
Status prefer_shared_memory(const DeviceKernel& kernel);

class Program {
 public:
  /// A call of a library, such as cuBLASLt, which queues its own kernels.
  struct Call {
    std::function<Status(std::byte* scratch, cudaStream_t stream)> queue{};
    std::size_t scratch_size = 0;
  };

  /// A kernel's last argument.
  using Constants = std::variant<LaunchConstants, Routing, RowMix, ChainConstants>;

  explicit Program(Gpu gpu) : gpu_(gpu) {}

  const Gpu& gpu() const { return gpu_; }

  /// Returns how many blocks of the kernel the GPU can hold at once. This function also grants the kernel its shared
  /// memory, so it must be called before the kernel is added.
  Result<int> resident_blocks(const DeviceKernel& kernel) const;

  /// Appends a launch, whose arguments are the two tables and then `constants`. The launch gets counters and memory for
  /// `slots` slots.
  template <class First, class Second>
  void add(const DeviceKernel& kernel, std::size_t blocks, const std::vector<First>& first,
           const std::vector<Second>& second, const Constants& constants = {}, std::size_t slots = 0) {
    if (blocks == 0) return;
    const std::vector<unsigned> counters(slots * slot_warps);
    launches_.push_back({kernel, blocks, {append(first), append(second), append(counters)}, constants});
    reserve_scratch(slots * slot_floats * sizeof(float));
  }

  /// Appends a launch of a GEMM kernel, whose tiles an earlier launch with a `Routing` writes.
  template <class Maps>
  void add(const DeviceKernel& kernel, const RoutedTiles& routed, const std::vector<Maps>& maps,
           const LaunchConstants& constants) {
    if (routed.blocks > 0)
      launches_.push_back(
          {kernel, static_cast<std::size_t>(routed.blocks), {0, append(maps)}, constants, routed.tiles});
  }

  void add(Call call) {
    reserve_scratch(call.scratch_size);
    launches_.push_back({.call = std::move(call)});
  }

  /// Makes the scratch memory at least this large. Slots and calls use it from its start.
  void reserve_scratch(std::size_t size) { scratch_size_ = std::max(scratch_size_, size); }

  std::size_t launch_count() const { return launches_.size(); }
  bool ends_with_own_kernel() const { return !launches_.empty() && !launches_.back().call.queue; }
  std::size_t call_count() const { return std::ranges::count(launches_, std::size_t{0}, &Launch::blocks); }
  std::size_t tables_size() const { return tables_.size(); }
  std::size_t scratch_size() const { return scratch_size_; }
  std::size_t workspace_size() const { return tables_.size() + scratch_size_; }

  /// Queues a copy of the tables to `tables`. A CUDA graph that captures the copy does not depend on this object.
  Status upload(std::byte* tables, cudaStream_t stream) const;
  /// Queues the launches, for tables that `upload` has written. If `starts_early` is set, the first kernel reads its
  /// tables while the stream's previous kernel may still be running, so that kernel must not be part of the upload.
  Status run_at(std::byte* tables, std::byte* scratch, cudaStream_t stream, bool starts_early = false) const;

  /// Fails unless `load` can use the workspace.
  Status check_workspace(std::span<std::byte> workspace) const;
  // `load` and `run` have the same contracts as in `cuda::GroupedGemm`.
  Status load(std::span<std::byte> workspace, cudaStream_t stream);
  Status run(cudaStream_t stream) const;

 private:
  struct Launch {
    DeviceKernel kernel{};
    std::size_t blocks = 0;
    std::size_t offsets[3] = {};
    Constants constants{};
    /// If set, these tiles replace the first table.
    Tile* routed_tiles = nullptr;
    /// If set, this call runs instead of the kernel.
    Call call{};
  };

  template <class T>
  std::size_t append(const std::vector<T>& table) {
    return append(std::as_bytes(std::span(table)));
  }
  std::size_t append(std::span<const std::byte> table);

  Gpu gpu_;
  std::vector<std::byte> tables_;
  std::vector<Launch> launches_;
  /// The size of the scratch memory that all launches and calls share, which follows the tables in the workspace.
  std::size_t scratch_size_ = 0;
  std::byte* loaded_ = nullptr;
};

}  // namespace weft::inline v1::detail::gpu
