// The backend through which a plan runs on the CPU.
#pragma once

#include "exec/dispatch/dispatch.hpp"
#include "exec/plan/backend.hpp"
#include "exec/reference/reference.hpp"
#include "exec/schedule/stage.hpp"
#include "exec/tuned/lowering.hpp"

namespace weft::inline v1::detail {

class CpuBackend final : public Backend {
 public:
  /// Chains of tasks are fitted to a cache of `cache_bytes`.
  CpuBackend(const ExecutorOptions& options, PackedWeights& packed, std::int64_t cache_bytes);

  Result<Step> prepare(KernelCall call, MakeTemporary /*make_temporary*/, bool /*overwrites*/) override {
    call.parallel = workers_.caller.options.parallel;
    return prepare_kernel(call);
  }
  Result<Step> prepare_copy(const View& from, const View& to) override { return copy_step(from, to); }

  std::optional<Tasks> lower(const KernelCall& call, MakeTemporary make_temporary) override;
  std::optional<Tasks> lower_copy(const View& from, const View& to) override;

  bool applies_activation(Node node) const override;
  bool can_branch() const override { return true; }
  bool reads_host_memory() const override { return true; }
  HasKernel kernels() const override { return has_kernel; }

  void may_pack(std::byte* const* storage) override { packable_.storages.insert(storage); }
  Status finish(std::deque<Steps>& sequences, std::deque<Buffer>& buffers) override;

 private:
  bool is_tuned_, needs_workspace_ = false;
  std::int64_t cache_bytes_;
  PackableWeights packable_;
  Workers workers_;
  std::shared_ptr<std::byte> workspace_;
};

}  // namespace weft::inline v1::detail
