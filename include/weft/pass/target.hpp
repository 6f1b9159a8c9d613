// A target says which ops it can run and what a node costs there.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "weft/pass/cost_model.hpp"

namespace weft::inline v1 {

class Target {
 public:
  virtual ~Target() = default;

  virtual bool can_lower(const OpDef& op) const = 0;
  /// In nanoseconds. Symbolic sizes count at their hints.
  virtual double cost(Node node) const = 0;
  /// The share by which a cost may be off. A fusion must gain more than that.
  virtual double uncertainty() const { return 0; }
};

/// The built-in targets differ only in their constants, and in whether they have weft's fused ops.
class ModelledTarget : public Target {
 public:
  ModelledTarget(CostModel model, bool has_fused_ops) : model_(model), has_fused_ops_(has_fused_ops) {}

  bool can_lower(const OpDef& op) const override { return has_fused_ops_ || !op.lower; }

  double cost(Node node) const override { return detail::modelled_cost(model_, node); }
  double uncertainty() const override { return model_.uncertainty; }

 private:
  CostModel model_;
  bool has_fused_ops_;
};

namespace detail {

// From bench/calibrate.py, on the hardware that docs/performance.md names.
inline constexpr CostModel torch_cpu_model{.kernel_ns = 1300,
                                           .view_ns = 1000,
                                           .tensor_ns = 110,
                                           .bytes_per_ns = 140,
                                           .flops_per_ns = 91,
                                           .product_ns = 1200,
                                           .member_ns = 110,
                                           .piece_ns = 370,
                                           .row_ns = 2.2,
                                           .cache_bytes = 1e+06,
                                           .spilled_bytes_per_ns = 2.2,
                                           .uncertainty = 0.05};
inline constexpr CostModel torch_cuda_model{.kernel_ns = 15000,
                                            .view_ns = 3900,
                                            .tensor_ns = 520,
                                            .bytes_per_ns = 5600,
                                            .flops_per_ns = 50000,
                                            .product_ns = 11000,
                                            .member_ns = 9.9,
                                            .piece_ns = 1400,
                                            .row_ns = 0.0097,
                                            .cache_bytes = 6.3e+07,
                                            .spilled_bytes_per_ns = 6500,
                                            .uncertainty = 0.05};
inline constexpr CostModel cpu_model{.kernel_ns = 0,
                                     .view_ns = 0,
                                     .tensor_ns = 4.8,
                                     .bytes_per_ns = 120,
                                     .flops_per_ns = 230,
                                     .product_ns = 56,
                                     .member_ns = 62,
                                     .piece_ns = 0,
                                     .row_ns = 2.3,
                                     .cache_bytes = 1e+06,
                                     .spilled_bytes_per_ns = 25,
                                     .uncertainty = 0};
inline constexpr CostModel cuda_model{.kernel_ns = 1200,
                                      .view_ns = 0,
                                      .tensor_ns = 0,
                                      .bytes_per_ns = 5900,
                                      .flops_per_ns = 50000,
                                      .product_ns = 600,
                                      .member_ns = 9.7,
                                      .piece_ns = 0,
                                      .row_ns = 0.0097,
                                      .cache_bytes = 6.3e+07,
                                      .spilled_bytes_per_ns = 5800,
                                      .uncertainty = 0};

}  // namespace detail

/// `torch-cpu` and `torch-cuda` are eager PyTorch, which has ATen ops only. `cpu` and `cuda` have weft's fused ops.
inline Result<std::shared_ptr<const Target>> standard_target(std::string_view name) {
  if (name == "torch-cpu") return std::make_shared<const ModelledTarget>(detail::torch_cpu_model, false);
  if (name == "torch-cuda") return std::make_shared<const ModelledTarget>(detail::torch_cuda_model, false);
  if (name == "cpu") return std::make_shared<const ModelledTarget>(detail::cpu_model, true);
  if (name == "cuda") return std::make_shared<const ModelledTarget>(detail::cuda_model, true);
  const std::array<std::string_view, 4> names = {"torch-cpu", "torch-cuda", "cpu", "cuda"};
  return invalid("there is no target {}{}", detail::quote(name), detail::suggestion(name, names));
}

}  // namespace weft::inline v1
