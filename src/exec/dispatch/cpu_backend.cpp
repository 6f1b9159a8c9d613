#include "exec/dispatch/cpu_backend.hpp"

#include "exec/schedule/schedule.hpp"
#include "exec/tuned/tuned.hpp"
#include "support/memory.hpp"

namespace weft::inline v1::detail {
namespace {

/// Adds the tasks of a call that is not a grouped or a foreach op. Returns false if the tuned kernels do not handle it.
bool lower_member(Lowering& lowering, KernelCall call) {
  const Lower lower = host_kernel(call.context, call.op) ? nullptr : tuned_kernel(call.op);
  if (!lower) return false;
  const View result = call.result();
  if (result.numel() == 0) return call.results.size() == 1;
  const fused::ActivationDef* separate =
      absorbs_activation(call.op) ? nullptr : std::exchange(call.activation, nullptr);
  if (separate && !has_tuned_kernels(result.dtype)) return false;
  if (separate) call.results[0] = lowering.temporary(result, result.dtype);
  if (!lower(lowering, call)) return false;
  lowering.copy_results();
  if (separate) lowering.map(formulas::formula_of(separate->kind), result, {call.result()});
  return true;
}

}  // namespace

CpuBackend::CpuBackend(const ExecutorOptions& options, PackedWeights& packed, std::int64_t cache_bytes)
    : is_tuned_(options.kernels == Kernels::tuned),
      cache_bytes_(cache_bytes),
      packable_{packed},
      workers_{{simd_kernels(options.instruction_set).rows, {options.parallel, options.instruction_set}}} {}

std::optional<Tasks> CpuBackend::lower(const KernelCall& call, MakeTemporary make_temporary) {
  // A call without elements is left to the reference kernel, which may still have arguments to check.
  const bool is_empty = call.results.size() == 1 && call.result().numel() == 0;
  if (!is_tuned_ || is_empty) return std::nullopt;
  Lowering lowering(packable_, make_temporary);
  bool is_handled = true;
  const Status status = for_each_member(call, [&](const KernelCall& member) {
    is_handled = is_handled && lower_member(lowering, member);
    needs_workspace_ |= member.op.family != OpFamily::pointwise;
  });
  return status && is_handled ? lowering.take() : std::nullopt;
}

std::optional<Tasks> CpuBackend::lower_copy(const View& from, const View& to) {
  const auto no_temporary = [](DType, const Extents&) -> Result<View> { return invalid("a copy needs no temporary"); };
  Lowering lowering(packable_, no_temporary);
  const bool is_handled = is_tuned_ && to.numel() > 0 && may_run_in_any_order(from, to) && lowering.copy(from, to);
  return is_handled ? lowering.take() : std::nullopt;
}

bool CpuBackend::applies_activation(Node node) const {
  return is_tuned_ && absorbs_activation(node.op()) && !host_kernel(node.context(), node.op()) &&
         has_tuned_kernels(node.result().dtype());
}

Status CpuBackend::finish(std::deque<Steps>& sequences, std::deque<Buffer>& buffers) {
  if (!is_tuned_) return {};
  Worker& caller = workers_.caller;
  const int threads = caller.options.parallel ? std::max(caller.options.parallel->concurrency(), 1) : 1;
  const std::size_t each = needs_workspace_ ? cpu::workspace_size(1) : 0;
  WEFT_ASSIGN(workspace_, allocate_bytes(each * threads));
  caller.options.workspace = {workspace_.get(), each * threads};
  caller.queued.reserve(Worker::max_queued);
  workers_.threads.reserve(threads);
  for (int i = 0; threads > 1 && i < threads; ++i) {
    workers_.threads.push_back(
        {caller.kernels, {nullptr, caller.options.instruction_set, caller.options.workspace.subspan(i * each, each)}});
    workers_.threads.back().queued.reserve(Worker::max_queued);
  }
  schedule(sequences, buffers, workers_, cache_bytes_);
  return {};
}

}  // namespace weft::inline v1::detail
