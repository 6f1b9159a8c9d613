// The backend through which a plan runs on a GPU. The plan's steps do not launch kernels themselves. They run
// whenever the addresses have changed, and append launches to a `Program`.
#pragma once

#include <deque>

#include "exec/cuda/loops.hpp"
#include "exec/cuda/tables.hpp"
#include "exec/kernel/moves.hpp"
#include "exec/plan/backend.hpp"
#include "weft/exec/cuda/executor.hpp"

namespace weft::inline v1::detail::gpu {

class GpuBackend final : public Backend {
 public:
  GpuBackend(Program& program, const cuda::ExecutorOptions& options) : program_(program), options_(options) {}

  Result<Step> prepare(KernelCall call) override;
  Result<Step> prepare_copy(const View& from, const View& to) override { return prepare_moves({{from, to}}); }
  bool applies_activation(Node node) const override;
  bool can_branch() const override { return false; }
  bool reads_host_memory() const override { return false; }
  HasKernel kernels() const override { return has_kernel; }

  /// The number of bytes that the steps need for copies of operands, which is a multiple of `memory_alignment`.
  std::size_t operand_copies_size() const { return operand_copies_size_; }
  /// Tells the steps where those bytes are. Must be called before the steps run.
  void move_operand_copies_to(std::byte* memory) {
    for (OperandCopy& copy : operand_copies_) copy.data = memory + copy.offset;
  }

 private:
  using Calls = std::span<const KernelCall>;

  Result<Step> prepare_together(Calls calls);
  Result<Step> prepare_products(Calls calls);
  Result<Step> prepare_moves(const std::vector<Move>& moves);

  /// Prepares one launch for all the loops. An operand that races with its loop's result is first copied to new memory.
  Result<Step> prepare_elementwise(LoopKind kind, std::vector<LoopDraft> drafts);
  Step launch_step(LoopKind kind, std::vector<LoopDraft> drafts);

  struct OperandCopy {
    std::size_t offset = 0;
    std::byte* data = nullptr;
  };

  Program& program_;
  cuda::ExecutorOptions options_;
  std::deque<OperandCopy> operand_copies_;
  std::size_t operand_copies_size_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
