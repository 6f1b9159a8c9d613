// Queues runs of plans at addresses that may change from call to call.
//
// A run at new addresses gets a new program, whose tables are uploaded into the caller's memory. Such a run depends on
// nothing that the launcher owns, so every run on a stream that is being captured is queued in this way. The second run
// at the same addresses is recorded as a CUDA graph whose tables stay on the GPU, and later runs only launch that
// graph.
#pragma once

#include <list>
#include <mutex>

#include "exec/cuda/relocatable_plan.hpp"

namespace weft::inline v1::detail::gpu {

class Launcher {
 public:
  /// How many placements are remembered. A caching allocator cycles through a few for each place that calls the graph.
  static constexpr std::size_t most_placements = 64;

  /// Graphs are recorded on `recording_stream`, since the caller's stream may be the default stream, which cannot be
  /// captured. `mutex` guards that stream and the launcher.
  Launcher(std::recursive_mutex& mutex, cudaStream_t recording_stream)
      : mutex_(mutex), recording_stream_(recording_stream) {}

  /// Safe to call from several threads, provided that only this launcher makes the plan's programs. No lock is held
  /// while `allocate` runs.
  Status launch(RelocatablePlan& plan, Placement placement, cudaStream_t stream, cuda::Allocator allocate);

 private:
  /// A remembered placement. When a slot passes to another placement it keeps its memory, because freeing GPU memory
  /// waits for the GPU.
  struct Slot {
    std::uint64_t plan = 0;
    cudaStream_t stream = nullptr;
    std::vector<std::byte*> storages;
    std::size_t hash = 0;
    std::uint64_t runs = 0;
    OwnedGraph graph;

    /// The last block holds the tables. The others have been outgrown, and together are smaller than the last.
    std::vector<std::shared_ptr<std::byte>> blocks;
    std::size_t capacity = 0;
    /// Follows the last work that uses the tables.
    OwnedEvent last_use;

    Status reserve(std::size_t size);
    Status replay() const;
  };

  /// Returns the placement's slot. A new placement takes the slot that was least recently used.
  Slot& slot_for(const RelocatablePlan& plan, const Placement& placement, cudaStream_t stream);
  /// Gives the slot its graph, and queues the upload of the tables on the slot's stream.
  Status record(Slot& slot, const Program& program, std::byte* scratch);

  std::recursive_mutex& mutex_;
  cudaStream_t recording_stream_;
  /// Most recently used first.
  std::list<Slot> slots_;
};

}  // namespace weft::inline v1::detail::gpu
