#include "exec/cuda/launcher.hpp"

#include <bit>

namespace weft::inline v1::detail::gpu {

Status Launcher::Slot::reserve(std::size_t size) {
  if (!last_use) {
    WEFT_ASSIGN(last_use, make_event(cudaEventDisableTiming));
  }
  if (size <= capacity && !blocks.empty()) return {};
  WEFT_ASSIGN(std::shared_ptr<std::byte> block, cuda::allocate(std::bit_ceil(size)));
  blocks.push_back(std::move(block));
  capacity = std::bit_ceil(size);
  return {};
}

Status Launcher::Slot::replay() const {
  // CUDA orders all launches of one graph, so the event also follows the earlier launches.
  WEFT_TRY(check(cudaGraphLaunch(graph.get(), stream), "launch a graph"));
  return check(cudaEventRecord(last_use.get(), stream), "record an event");
}

Launcher::Slot& Launcher::slot_for(const RelocatablePlan& plan, const Placement& placement, cudaStream_t stream) {
  const std::vector<std::byte*>& storages = placement.storages;
  const std::size_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(storages.data()), std::span(storages).size_bytes()});
  auto found = std::ranges::find_if(slots_, [&](const Slot& slot) {
    return slot.hash == hash && slot.plan == plan.id() && slot.stream == stream && slot.storages == storages;
  });
  if (found == slots_.end()) {
    if (slots_.size() < most_placements) slots_.emplace_back();
    found = std::prev(slots_.end());
    found->graph.reset();  // A launch that is in flight still finishes.
    found->runs = 0;
    found->storages = storages;
    found->hash = hash;
    found->plan = plan.id();
    found->stream = stream;
  }
  slots_.splice(slots_.begin(), slots_, found);
  return *found;
}

Status Launcher::record(Slot& slot, const Program& program, std::byte* scratch) {
  WEFT_TRY(slot.reserve(program.tables_size()));
  std::byte* const tables = slot.blocks.back().get();
  WEFT_ASSIGN(OwnedGraph graph,
              capture(recording_stream_, [&] { return program.run_at(tables, scratch, recording_stream_); }));
  // The slot's previous graph may still be reading its tables, on another stream.
  WEFT_TRY(check(cudaStreamWaitEvent(slot.stream, slot.last_use.get(), 0), "wait for an event"));
  WEFT_TRY(program.upload(tables, slot.stream));
  slot.graph = std::move(graph);
  return {};
}

Status Launcher::launch(RelocatablePlan& plan, Placement placement, cudaStream_t stream, cuda::Allocator allocate) {
  WEFT_ASSIGN(const bool is_captured, is_capturing(stream));
  const RelaxedCapture relaxed;
  std::unique_lock lock(mutex_);
  Slot* const slot = is_captured ? nullptr : &slot_for(plan, placement, stream);
  if (slot && slot->graph) return slot->replay();

  WEFT_ASSIGN(Program program, plan.program_at(placement));
  const bool has_scratch = program.scratch_size() <= placement.scratch.size();
  // Only the second run is recorded. If that fails, as when the caller's allocator holds all of the GPU's memory, the
  // placement's runs go on without a graph.
  if (slot && has_scratch && ++slot->runs == 2 && record(*slot, program, placement.scratch.data()))
    return slot->replay();

  lock.unlock();
  if (!has_scratch) {
    WEFT_ASSIGN(std::byte* const scratch, allocate_with(allocate, program.scratch_size()));
    placement.scratch = {scratch, program.scratch_size()};
  }
  if (!has_scratch && plan.backend().needs_scratch_address()) {
    const std::scoped_lock relocked(mutex_);
    WEFT_ASSIGN(program, plan.program_at(placement));
  }
  WEFT_ASSIGN(std::byte* const tables, allocate_with(allocate, program.tables_size()));
  WEFT_TRY(program.upload(tables, stream));
  return program.run_at(tables, placement.scratch.data(), stream);
}

}  // namespace weft::inline v1::detail::gpu
