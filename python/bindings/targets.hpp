// The back ends that exist only in Python, which are variants of the standard targets.
#pragma once

#include <algorithm>
#include <limits>

#include "weft/ops/fused.hpp"
#include "weft/pass/target.hpp"

namespace weft::python {

/// Returns a target for a graph that Inductor has made functional, and whose later passes rely on that.
inline std::shared_ptr<const Target> without_writes(std::shared_ptr<const Target> target) {
  const auto can_lower = [target](const OpDef& op) {
    return target->can_lower(op) && std::ranges::none_of(op.params, &Param::written);
  };
  return std::make_shared<RestrictedTarget>(target, can_lower);
}

/// PyTorch with the custom ops of `weft.ops`. A custom op takes the time of weft's kernel, and the time to pass each of
/// its tensors through Python.
class CustomOpTarget final : public RestrictedTarget {
 public:
  CustomOpTarget(const std::shared_ptr<const Target>& torch, std::shared_ptr<const Target> kernels, bool is_gpu)
      : RestrictedTarget(torch, [torch](const OpDef& op) { return is_custom(op) || torch->can_lower(op); }),
        torch_(torch),
        kernels_(std::move(kernels)),
        is_gpu_(is_gpu) {}

  /// A recipe names plain PyTorch as the target, so that the command line can refreeze the model too.
  const StandardTargetArguments* standard_arguments() const override { return torch_->standard_arguments(); }

  double cost(Node node) const override { return cost_at(node, {}); }

  double cost_at(Node node, const SymbolValues& values) const override {
    if (!is_custom(node.op())) return RestrictedTarget::cost_at(node, values);
    if (!has_tuned_kernel(node.result().dtype())) return never_pays_ns;
    return kernels_->cost_at(node, values) + (is_gpu_ ? gpu_call_ns : cpu_call_ns) +
           operand_ns * static_cast<double>(node.operand_count()) +
           (is_gpu_ ? gpu_result_ns : cpu_result_ns) * static_cast<double>(node.result_count());
  }

 private:
  /// Measured with PyTorch 2.10 and 2.11, and scaled to the machines that the standard targets were measured on.
  static constexpr double cpu_call_ns = 14000, gpu_call_ns = 35000, operand_ns = 750, cpu_result_ns = 700,
                          gpu_result_ns = 5500;
  static constexpr double never_pays_ns = 1e15;

  static bool is_custom(const OpDef& op) {
    return op.name == fused::grouped_linear || op.name == fused::grouped_linear_with_epilogue ||
           op.name == fused::grouped_layer_norm;
  }

  bool has_tuned_kernel(DType dtype) const {
    return dtype == DType::f32 || (is_gpu_ && (dtype == DType::bf16 || dtype == DType::f16));
  }

  std::shared_ptr<const Target> torch_, kernels_;
  bool is_gpu_;
};

}  // namespace weft::python
