// A target says which ops it can run and what a node costs there.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

class Target {
 public:
  virtual ~Target() = default;

  virtual bool can_lower(const OpDef& op) const = 0;
  /// In nanoseconds. Symbolic sizes count at their hints.
  virtual double cost(Node node) const = 0;
};

/// A node costs its overheads, plus its memory traffic, plus its arithmetic.
struct CostModel {
  double kernel_ns = 0;  ///< To dispatch or launch an op that touches elements.
  double view_ns = 0;    ///< To dispatch a view.
  double tensor_ns = 0;  ///< For each operand and result.
  double bytes_per_ns = 1;
  double flops_per_ns = 1;
};

/// The built-in targets differ only in their constants, and in whether they have weft's fused ops.
class ModelledTarget : public Target {
 public:
  ModelledTarget(CostModel model, bool has_fused_ops) : model_(model), has_fused_ops_(has_fused_ops) {}

  bool can_lower(const OpDef& op) const override { return has_fused_ops_ || !op.lower; }

  double cost(Node node) const override {
    const Values operands = node.operands(), results = node.results();
    const double tensors = model_.tensor_ns * static_cast<double>(operands.size() + results.size());
    const auto is_view = [](Value result) { return result.aliasing() == Aliasing::view; };
    if (node.op().family == OpFamily::scalar || (!node.effects().writes && std::ranges::all_of(results, is_view))) {
      return model_.view_ns + tensors;
    }
    double bytes = 0;
    for (const Value value : operands) bytes += detail::estimated_bytes(value);
    for (const Value value : results) bytes += detail::estimated_bytes(value);
    return model_.kernel_ns + tensors + bytes / model_.bytes_per_ns + flops(node) / model_.flops_per_ns;
  }

 private:
  /// Only products count: other ops are bound by their memory traffic.
  static double flops(Node node) {
    if (node.op().family != OpFamily::gemm) return 0;
    const std::size_t first_left = node.op().param_index("beta") ? 1 : 0;
    double total = 0;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      total += 2 * detail::estimated(node.result(i).meta().numel() * node.operand(first_left + i).size(-1));
    }
    return total;
  }

  CostModel model_;
  bool has_fused_ops_;
};

/// `torch-cpu` and `torch-cuda` are eager PyTorch, which has ATen ops only. `cpu` and `cuda` have weft's fused ops.
inline Result<std::shared_ptr<const Target>> standard_target(std::string_view name) {
  if (name == "torch-cpu") return std::make_shared<const ModelledTarget>(CostModel{3000, 2000, 500, 12, 60}, false);
  if (name == "torch-cuda") return std::make_shared<const ModelledTarget>(CostModel{6000, 2000, 500, 2000, 4e4}, false);
  if (name == "cpu") return std::make_shared<const ModelledTarget>(CostModel{50, 0, 0, 20, 70}, true);
  if (name == "cuda") return std::make_shared<const ModelledTarget>(CostModel{2500, 0, 0, 2000, 4e4}, true);
  const std::array<std::string_view, 4> names = {"torch-cpu", "torch-cuda", "cpu", "cuda"};
  return invalid("there is no target {}{}", detail::quote(name), detail::suggestion(name, names));
}

}  // namespace weft::inline v1
