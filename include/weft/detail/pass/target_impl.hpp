#pragma once

#include "weft/detail/pass/cost_fields.hpp"
#include "weft/detail/pass/node_costs.hpp"
#include "weft/detail/pass/standard_targets.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/pass/target.hpp"

namespace weft::inline v1 {
namespace detail {

/// Carries a cost from the hints to other sizes, given the model's estimates at both.
inline double rescaled(double cost, double at_hints, double at_values) {
  return at_hints > 0 ? cost / at_hints * at_values : cost + at_values;
}

/// Whether `op` is one that rewrites add and that ONNX lacks: a write in place, a batched product with a bias, or a
/// multiplication with an addition.
inline bool is_lacking_in_onnx(const OpDef& op) {
  return std::ranges::any_of(op.params, &Param::written) || op.param_index("tensor1") ||
         (op.role == OpRole::batched_product && op.param_index("beta"));
}

/// A target whose `cost` is known to be the model's, so that one estimate answers a question instead of three.
class PlainModelledTarget final : public ModelledTarget {
 public:
  PlainModelledTarget(CostModel model, bool has_fused_ops, StandardTargetArguments arguments)
      : ModelledTarget(model, has_fused_ops), arguments_(std::move(arguments)) {}

  bool can_lower(const OpDef& op) const override {
    return ModelledTarget::can_lower(op) && !(cost_model().copies_views && is_lacking_in_onnx(op));
  }
  using ModelledTarget::can_lower;

  double cost_at(Node node, const SymbolValues& values) const override {
    return modelled_cost(cost_model(), node, values);
  }
  double reading_cost_at(Node reader, const TensorMeta& operand, const SymbolValues& values) const override {
    return modelled_reading_cost(cost_model(), reader, operand, values);
  }
  const StandardTargetArguments* standard_arguments() const override { return &arguments_; }

 private:
  StandardTargetArguments arguments_;
};

}  // namespace detail

WEFT_INLINE double ModelledTarget::cost(Node node) const { return detail::modelled_cost(model_, node, {}); }

WEFT_INLINE double ModelledTarget::reading_cost(Node reader, const TensorMeta& operand) const {
  return detail::modelled_reading_cost(model_, reader, operand, {});
}

WEFT_INLINE double ModelledTarget::cost_at(Node node, const SymbolValues& values) const {
  if (values.empty()) return cost(node);
  return detail::rescaled(cost(node), detail::modelled_cost(model_, node, {}),
                          detail::modelled_cost(model_, node, values));
}

WEFT_INLINE double ModelledTarget::reading_cost_at(Node reader, const TensorMeta& operand,
                                                   const SymbolValues& values) const {
  if (values.empty()) return reading_cost(reader, operand);
  return detail::rescaled(reading_cost(reader, operand), detail::modelled_reading_cost(model_, reader, operand, {}),
                          detail::modelled_reading_cost(model_, reader, operand, values));
}

WEFT_INLINE bool RestrictedTarget::can_lower(const OpDef& op) const {
  return can_lower_ ? can_lower_(op) : !op.name.starts_with("weft.") || costs_->can_lower(op);
}

WEFT_INLINE bool RestrictedTarget::can_lower(Node node) const {
  return can_lower(node.op()) && (!can_lower_node_ || can_lower_node_(node));
}

WEFT_INLINE double RestrictedTarget::reading_cost(Node reader, const TensorMeta& operand) const {
  return costs_->reading_cost(reader, operand);
}

WEFT_INLINE double RestrictedTarget::reading_cost_at(Node reader, const TensorMeta& operand,
                                                     const SymbolValues& values) const {
  return costs_->reading_cost_at(reader, operand, values);
}

WEFT_INLINE Result<std::shared_ptr<const Target>> standard_target(std::string_view name,
                                                                  const CostConstants& constants) {
  for (const auto& [own, standard_model, has_fused_ops] : detail::standard_targets) {
    if (own != name) continue;
    CostModel model = standard_model;
    for (const auto& [constant, value] : constants) {
      if (const Status set = detail::set_constant(model, constant, value); !set)
        return set.error().at(detail::quote(constant));
    }
    return std::make_shared<const detail::PlainModelledTarget>(model, has_fused_ops,
                                                               StandardTargetArguments{std::string(name), constants});
  }
  std::vector<std::string_view> names;
  for (const detail::StandardTarget& target : detail::standard_targets) names.push_back(target.name);
  return invalid("there is no target {}{}", detail::quote(name), detail::suggestion(name, names));
}

}  // namespace weft::inline v1
