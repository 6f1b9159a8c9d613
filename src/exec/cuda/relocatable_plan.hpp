// A plan for the GPU that owns no GPU memory. It depends only on the inputs' metadata, and yields a `Program` for any
// addresses. Kernels are chosen anew for each program, because the choice depends on alignment and on spacing.
#pragma once

#include <atomic>

#include "exec/cuda/backend.hpp"
#include "exec/plan/plan.hpp"

namespace weft::inline v1::detail::gpu {

/// The memory of one run.
struct Placement {
  /// The address of each storage, in the order of `Plan::storage_sizes`.
  std::vector<std::byte*> storages;
  /// The program's scratch memory, at a fixed distance from the arena. It may be too small for the run's program.
  std::span<std::byte> scratch;
};

/// Calls `allocate`, and checks the address. Returns null for a size of 0.
Result<std::byte*> allocate_with(cuda::Allocator allocate, std::size_t size);

/// Only one thread at a time may call `program_at`. The other functions may be called at any time.
class RelocatablePlan {
 public:
  /// Ignores the inputs' addresses. The graph must outlive the plan. The plan's kernels report to `faults`.
  static Result<std::shared_ptr<RelocatablePlan>> prepare(const Graph& graph, const std::map<ValueId, Tensor>& weights,
                                                          std::span<const cuda::DeviceTensor> inputs, const Gpu& gpu,
                                                          const cuda::ExecutorOptions& options, Faults* faults);

  RelocatablePlan(const Gpu& gpu, Faults* faults);

  /// A number that no other plan has had.
  std::uint64_t id() const { return id_; }
  std::size_t allocated_bytes() const { return plan_->allocated_bytes(); }
  const GpuBackend& backend() const { return *backend_; }

  /// Whether the plan was prepared for inputs with this metadata and these storage sizes.
  bool matches(std::span<const cuda::DeviceTensor> inputs) const;

  /// Allocates each new storage of the outputs, and one block for everything else. The inputs must match the plan.
  Result<Placement> place(std::span<const cuda::DeviceTensor> inputs, cuda::Allocator allocate) const;
  /// If the placement's scratch memory is too small for the program, the caller must replace it. Where the backend
  /// `needs_scratch_address`, the caller must then also ask for the program again.
  Result<Program> program_at(const Placement& placement);
  std::vector<cuda::DeviceTensor> outputs_at(const Placement& placement) const;

 private:
  std::uint64_t id_;
  Gpu gpu_;
  Faults* faults_;
  std::unique_ptr<Plan> plan_;
  /// The backend that `plan_` owns.
  GpuBackend* backend_ = nullptr;
  std::vector<TensorMeta> inputs_;
  std::vector<std::size_t> sizes_;
  std::vector<Plan::PlacedOutput> outputs_;
  /// The most scratch memory that any of the plan's programs has needed so far.
  std::atomic<std::size_t> scratch_size_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
