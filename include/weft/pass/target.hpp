// A target says which ops it can run and what a node costs there.
#pragma once

#include <functional>
#include <memory>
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

  bool can_lower(const OpDef& op) const override { return has_fused_ops_ || !op.is_fused(); }

  double cost(Node node) const override;
  double reading_cost(Node reader, const TensorMeta& operand) const override;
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
  double reading_cost(Node reader, const TensorMeta& operand) const override;
  double uncertainty() const override { return costs_->uncertainty(); }
  bool in_place_pays(Node scatter) const override { return costs_->in_place_pays(scatter); }

 private:
  std::shared_ptr<const Target> costs_;
  std::function<bool(const OpDef&)> can_lower_;
};

/// `torch-cpu` and `torch-cuda` are eager PyTorch, which has ATen ops only. `cpu` and `cuda` have weft's fused ops.
Result<std::shared_ptr<const Target>> standard_target(std::string_view name);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/target_impl.hpp"
#endif
