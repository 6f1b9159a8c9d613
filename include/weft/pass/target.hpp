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
  /// The part of a node's cost that comes of an operand's strides, were it `operand`.
  virtual double reading_cost(Node /*reader*/, const TensorMeta& /*operand*/) const { return 0; }
  /// The share by which a cost may be off. A fusion must gain more than that.
  virtual double uncertainty() const { return 0; }
  /// Whether a `copy_` into a view does better than this select or slice scatter. A backend that fuses a scatter with
  /// what computes its base may say no.
  virtual bool in_place_pays(Node /*scatter*/) const { return true; }
};

/// The built-in targets differ only in their constants, and in whether they have weft's fused ops.
class ModelledTarget : public Target {
 public:
  ModelledTarget(CostModel model, bool has_fused_ops) : model_(model), has_fused_ops_(has_fused_ops) {}

  bool can_lower(const OpDef& op) const override { return has_fused_ops_ || !op.lower; }

  double cost(Node node) const override { return detail::modelled_cost(model_, node); }
  double reading_cost(Node reader, const TensorMeta& operand) const override {
    return detail::modelled_reading_cost(model_, reader, operand);
  }
  double uncertainty() const override { return model_.uncertainty; }

 private:
  CostModel model_;
  bool has_fused_ops_;
};

/// Another target's costs, for a host that can lower only some ops. weft then makes no others.
class RestrictedTarget : public Target {
 public:
  RestrictedTarget(std::shared_ptr<const Target> costs, std::function<bool(const OpDef&)> can_lower)
      : costs_(std::move(costs)), can_lower_(std::move(can_lower)) {}

  bool can_lower(const OpDef& op) const override { return can_lower_(op); }
  double cost(Node node) const override { return costs_->cost(node); }
  double reading_cost(Node reader, const TensorMeta& operand) const override {
    return costs_->reading_cost(reader, operand);
  }
  double uncertainty() const override { return costs_->uncertainty(); }
  bool in_place_pays(Node scatter) const override { return costs_->in_place_pays(scatter); }

 private:
  std::shared_ptr<const Target> costs_;
  std::function<bool(const OpDef&)> can_lower_;
};

namespace detail {

// The medians of several runs of bench/calibrate.py, on the hardware that docs/performance.md names.
inline constexpr CostModel torch_cpu_model{.kernel_ns = 1300,
                                           .view_ns = 1100,
                                           .tensor_ns = 110,
                                           .bytes_per_ns = 130,
                                           .flops_per_ns = 85,
                                           .product_ns = 1200,
                                           .member_ns = 110,
                                           .piece_ns = 390,
                                           .row_ns = 2.1,
                                           .cache_bytes = 1e+06,
                                           .spilled_bytes_per_ns = 2.2,
                                           .uncertainty = 0.05,
                                           .slow_row_ns = 30};
inline constexpr CostModel torch_cuda_model{.kernel_ns = 9200,
                                            .view_ns = 2100,
                                            .tensor_ns = 280,
                                            .bytes_per_ns = 5700,
                                            .flops_per_ns = 50000,
                                            .product_ns = 5500,
                                            .member_ns = 9.3,
                                            .piece_ns = 760,
                                            .row_ns = 0.016,
                                            .cache_bytes = 6.3e+07,
                                            .spilled_bytes_per_ns = 6200,
                                            .uncertainty = 0.05,
                                            .slow_row_ns = 0.017};
inline constexpr CostModel cpu_model{.kernel_ns = 10,
                                     .view_ns = 0,
                                     .tensor_ns = 10,
                                     .bytes_per_ns = 160,
                                     .flops_per_ns = 220,
                                     .product_ns = 60,
                                     .member_ns = 57,
                                     .piece_ns = 0,
                                     .row_ns = 4.2,
                                     .cache_bytes = 1e+06,
                                     .spilled_bytes_per_ns = 19,
                                     .uncertainty = 0,
                                     .slow_row_ns = 8.9,
                                     .fuses_neighbours = true};
inline constexpr CostModel cuda_model{.kernel_ns = 960,
                                      .view_ns = 0,
                                      .tensor_ns = 0.58,
                                      .bytes_per_ns = 3800,
                                      .flops_per_ns = 51000,
                                      .product_ns = 630,
                                      .member_ns = 5.6,
                                      .piece_ns = 0,
                                      .row_ns = 0.0074,
                                      .cache_bytes = 6.3e+07,
                                      .spilled_bytes_per_ns = 9200,
                                      .uncertainty = 0,
                                      .slow_row_ns = 0.0064,
                                      .fuses_neighbours = true};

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
