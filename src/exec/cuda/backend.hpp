// The backend through which a plan runs on a GPU. It turns the plan's calls into loops, and sorts those into levels.
// The finished plan has no steps. Running it only gives the buffers their addresses, which `add_to` then reads.
#pragma once

#include "exec/cuda/chain_launch.hpp"
#include "exec/cuda/levels.hpp"
#include "exec/cuda/lowering.hpp"
#include "exec/cuda/tiling.hpp"
#include "exec/plan/backend.hpp"
#include "weft/exec/cuda/executor.hpp"

namespace weft::inline v1::detail::gpu {

class GpuBackend final : public Backend {
 public:
  /// The launches of one level.
  struct Level {
    std::vector<const Loop*> products, others;
    ChainLaunch chains;
  };

  /// Preparing a plan does not use the GPU.
  GpuBackend(const Gpu& gpu, const cuda::ExecutorOptions& options) : gpu_(gpu), options_(options), builder_(gpu) {}

  Result<Step> prepare(KernelCall call, MakeTemporary make_temporary, bool overwrites) override;
  Result<Step> prepare_copy(const View& from, const View& to) override;
  bool applies_activation(Node node) const override;
  bool can_branch() const override { return false; }
  bool reads_host_memory() const override { return false; }
  HasKernel kernels() const override { return has_kernel; }
  Status finish(std::deque<Steps>& sequences, std::deque<Buffer>& buffers) override;

  const std::vector<Level>& levels() const { return levels_; }
  /// Whether a kernel may set one of the `Faults`.
  bool can_fault() const { return can_fault_; }
  /// Whether the launches depend on the address of the program's scratch memory.
  bool needs_scratch_address() const;

  /// Appends all launches, for the addresses that the plan's buffers have now.
  Status add_to(Program& program, std::byte* scratch, Faults* faults) const;

 private:
  /// Makes the latest product compute the call, if that adds a residual to the product's result.
  bool try_to_add_as_bias(const KernelCall& call);
  Step add_rounds(LoopLowering& lowering, bool overwrites);
  Status add_products(Program& program, std::span<const Loop* const> products) const;

  Gpu gpu_;
  cuda::ExecutorOptions options_;
  LevelBuilder builder_;
  std::vector<Level> levels_;
  /// The GEMM kernel that the plan prefers, if it has several launches of products.
  std::optional<KernelVariant> favourite_;
  bool can_fault_ = false;
};

}  // namespace weft::inline v1::detail::gpu
