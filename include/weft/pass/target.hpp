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

/// `torch-cpu` and `torch-cuda` are eager PyTorch, which has ATen ops only. `cpu` and `cuda` have weft's fused ops.
inline Result<std::shared_ptr<const Target>> standard_target(std::string_view name) {
  if (name == "torch-cpu") return std::make_shared<const ModelledTarget>(CostModel{1200, 900, 150, 40, 100, 1500, 100, 700, 8, 1e6, 10, 0.05}, false);
  if (name == "torch-cuda") return std::make_shared<const ModelledTarget>(CostModel{6000, 2000, 500, 2000, 4e4}, false);
  if (name == "cpu") return std::make_shared<const ModelledTarget>(CostModel{50, 0, 0, 20, 70}, true);
  if (name == "cuda") return std::make_shared<const ModelledTarget>(CostModel{2500, 0, 0, 2000, 4e4}, true);
  const std::array<std::string_view, 4> names = {"torch-cpu", "torch-cuda", "cpu", "cuda"};
  return invalid("there is no target {}{}", detail::quote(name), detail::suggestion(name, names));
}

}  // namespace weft::inline v1
