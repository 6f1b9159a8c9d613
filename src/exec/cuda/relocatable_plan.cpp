#include "exec/cuda/relocatable_plan.hpp"

#include <bit>

#include "support/memory.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

std::uint64_t next_plan_id() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

Status check_address(const cuda::DeviceTensor& input) {
  if (!input.storage.data() && !input.storage.empty()) return invalid("the storage is null");
  if (reinterpret_cast<std::uintptr_t>(input.storage.data()) % item_size(input.meta.dtype) != 0)
    return invalid("the storage is misaligned for {}", to_string(input.meta.dtype));
  return {};
}

}  // namespace

Result<std::byte*> allocate_with(cuda::Allocator allocate, std::size_t size) {
  if (size == 0) return static_cast<std::byte*>(nullptr);
  WEFT_ASSIGN(std::byte* const memory, allocate(size));
  if (!memory || reinterpret_cast<std::uintptr_t>(memory) % memory_alignment != 0)
    return invalid("the allocator's memory is null, or not aligned to {} bytes", memory_alignment);
  return memory;
}

RelocatablePlan::RelocatablePlan(const Gpu& gpu, Faults* faults) : id_(next_plan_id()), gpu_(gpu), faults_(faults) {}

Result<std::shared_ptr<RelocatablePlan>> RelocatablePlan::prepare(const Graph& graph,
                                                                  const std::map<ValueId, Tensor>& weights,
                                                                  std::span<const cuda::DeviceTensor> inputs,
                                                                  const Gpu& gpu, const cuda::ExecutorOptions& options,
                                                                  Faults* faults) {
  auto made = std::make_shared<RelocatablePlan>(gpu, faults);
  std::vector<Tensor> tensors;
  for (const auto& [meta, storage] : inputs) {
    Result<Tensor> tensor = Tensor::borrow(meta, storage);
    if (!tensor) return tensor.error().at(fmt::format("input {}", tensors.size()));
    tensors.push_back(*std::move(tensor));
    made->inputs_.push_back(meta);
  }
  auto backend = std::make_unique<GpuBackend>(gpu, options);
  made->backend_ = backend.get();
  WEFT_ASSIGN(made->plan_, Plan::prepare(graph, weights, tensors, std::move(backend)));
  made->sizes_ = made->plan_->storage_sizes();
  made->outputs_ = made->plan_->placed_outputs();
  // No GPU has this much memory, and the limit keeps the sum in `place` from overflowing.
  if (made->sizes_.back() > std::numeric_limits<std::size_t>::max() / 2) return out_of_memory();
  // Even empty storages are told apart by their addresses, so a new storage has at least one byte.
  for (std::size_t i = inputs.size(); i + 1 < made->sizes_.size(); ++i)
    made->sizes_[i] = std::max<std::size_t>(made->sizes_[i], 1);
  return made;
}

bool RelocatablePlan::matches(std::span<const cuda::DeviceTensor> inputs) const {
  if (inputs.size() != inputs_.size()) return false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].storage.size() != sizes_[i] || inputs[i].meta != inputs_[i]) return false;
  }
  return true;
}

Result<Placement> RelocatablePlan::place(std::span<const cuda::DeviceTensor> inputs, cuda::Allocator allocate) const {
  std::vector<std::byte*> storages(sizes_.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Status status = check_address(inputs[i]); !status) return status.error().at(fmt::format("input {}", i));
    storages[i] = inputs[i].storage.data();
  }
  for (std::size_t i = inputs.size(); i + 1 < sizes_.size(); ++i) {
    WEFT_ASSIGN(storages[i], allocate_with(allocate, sizes_[i]));
  }
  // The block holds the arena, and then the scratch memory.
  const std::size_t scratch_start = aligned_size(sizes_.back());
  const std::size_t scratch_size = scratch_size_;
  WEFT_ASSIGN(std::byte* const block, allocate_with(allocate, scratch_start + scratch_size));
  storages.back() = block;
  return Placement{std::move(storages), {block + scratch_start, scratch_size}};
}

Result<Program> RelocatablePlan::program_at(const Placement& placement) {
  WEFT_TRY(plan_->run_at(placement.storages));
  Program program(gpu_);
  // Without scratch memory, any aligned address serves to find out how much the program needs.
  std::byte* const scratch =
      placement.scratch.empty() ? std::bit_cast<std::byte*>(memory_alignment) : placement.scratch.data();
  WEFT_TRY(backend_->add_to(program, scratch, faults_));
  scratch_size_ = std::max(scratch_size_.load(), program.scratch_size());
  return program;
}

std::vector<cuda::DeviceTensor> RelocatablePlan::outputs_at(const Placement& placement) const {
  std::vector<cuda::DeviceTensor> outputs;
  outputs.reserve(outputs_.size());
  for (const auto& [meta, storage, weight] : outputs_)
    outputs.push_back({meta, storage ? std::span(placement.storages[*storage], sizes_[*storage]) : weight});
  return outputs;
}

}  // namespace weft::inline v1::detail::gpu
