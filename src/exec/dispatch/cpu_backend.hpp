// The backend through which a plan runs on the CPU.
#pragma once

#include "exec/cpu/tuned.hpp"
#include "exec/dispatch/dispatch.hpp"
#include "exec/kernel/backend.hpp"
#include "exec/reference/reference.hpp"
#include "support/memory.hpp"

namespace weft::inline v1::detail {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const ExecutorOptions& options, PackedWeights& packed)
      : is_tuned_(options.kernels == Kernels::tuned), tuned_{{options.parallel, options.instruction_set}, packed} {}

  Result<Step> prepare(KernelCall call) override {
    call.parallel = tuned_.options.parallel;
    call.tuned = is_tuned_ ? &tuned_ : nullptr;
    return prepare_kernel(call);
  }

  Result<Step> prepare_copy(const View& from, const View& to) override { return copy_step(from, to); }

  bool applies_activation(Node node) const override {
    return is_tuned_ && tuned_kernel(node.op()) && node.result().dtype() == DType::f32;
  }

  bool can_branch() const override { return true; }
  bool reads_host_memory() const override { return true; }
  HasKernel kernels() const override { return has_kernel; }

  void may_pack(std::byte* const* storage) override { tuned_.packable.insert(storage); }

  Status finish() override {
    if (!tuned_.needs_workspace) return {};
    const std::size_t size = cpu::workspace_size(tuned_.options.parallel ? tuned_.options.parallel->concurrency() : 1);
    WEFT_ASSIGN(workspace_, allocate_bytes(size));
    tuned_.options.workspace = {workspace_.get(), size};
    return {};
  }

 private:
  bool is_tuned_;
  TunedResources tuned_;
  std::shared_ptr<std::byte> workspace_;
};

}  // namespace weft::inline v1::detail
