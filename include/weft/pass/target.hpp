// A target describes the back end that will run a graph: which ops it supports, and how long a node takes there.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/pass/cost_model.hpp"

namespace weft::inline v1 {

/// The arguments of a call of `standard_target`.
struct StandardTargetArguments {
  std::string name;         ///< The name of the target.
  CostConstants constants;  ///< The constants that replace those of the target's cost model.
};

/// The interface through which passes ask about a back end. A host may implement it, or use a class below.
class Target {
 public:
  /// Allows a target to be destroyed through this interface.
  virtual ~Target() = default;

  /// Returns whether the back end can translate or run any calls of `op`.
  virtual bool can_lower(const OpDef& op) const = 0;

  /// Returns the estimated time of `node` in nanoseconds, with symbolic sizes evaluated at their hints.
  virtual double cost(Node node) const = 0;

  /// Returns the part of the cost of `reader` that would be due to an operand's strides, if the operand had the
  /// metadata `operand`. By default strides cost nothing.
  virtual double reading_cost(Node /*reader*/, const TensorMeta& /*operand*/) const { return 0; }

  /// Returns the fraction by which an estimate may be wrong. A fusion must gain more than this fraction.
  virtual double uncertainty() const { return 0; }

  /// Returns whether a `copy_` into a view is faster than `scatter`, which is a select scatter or a slice scatter. A
  /// back end that fuses a scatter with the computation of the scatter's base may return false.
  virtual bool in_place_pays(Node /*scatter*/) const { return true; }

  /// Returns `cost` with the symbols at `values`. By default the values make no difference. `node` may be unplaced.
  virtual double cost_at(Node node, const SymbolValues& /*values*/) const { return cost(node); }

  /// Returns `reading_cost` with the symbols at `values`. By default the values make no difference.
  virtual double reading_cost_at(Node reader, const TensorMeta& operand, const SymbolValues& /*values*/) const {
    return reading_cost(reader, operand);
  }

  /// Returns the number of bytes that can stay in the cache from one node to the next.
  virtual double cache_bytes() const { return std::numeric_limits<double>::infinity(); }

  /// Returns whether the back end compiles neighbouring pointwise ops and joins into one kernel, as Inductor does.
  virtual bool fuses_pointwise() const { return false; }

  /// Returns the arguments from which `standard_target` made this target, so that a file can name the target. Returns
  /// null for a host's target.
  virtual const StandardTargetArguments* standard_arguments() const { return nullptr; }

  /// Returns whether the back end can translate or run `node`, given its dtypes, ranks, sizes, strides and attributes.
  /// A node is legal if both overloads return true. `node` may be unplaced, and may call an unknown op.
  ///
  /// No rewrite adds an illegal node. weft folds such a node if its operands are constant and the pipeline folds
  /// constants, and otherwise uses the op's decomposition. If neither gives legal nodes, the rewrite is declined. The
  /// `legalize` pass does the same for the nodes that a graph already has.
  virtual bool can_lower(Node node) const { return can_lower(node.op()); }
};

/// A target that estimates costs from a `CostModel`. The standard targets are all of this class, and differ only in
/// their constants and in whether they support weft's fused ops.
class ModelledTarget : public Target {
 public:
  /// Makes a target with the costs of `model`, which supports weft's fused ops only if `has_fused_ops` is true.
  ModelledTarget(CostModel model, bool has_fused_ops) : model_(model), has_fused_ops_(has_fused_ops) {}

  /// Returns true, unless `op` is a fused op and the target has no fused ops.
  bool can_lower(const OpDef& op) const override { return has_fused_ops_ || !op.is_fused(); }
  using Target::can_lower;

  ///@{
  /// Implements the `Target` function of this name with the constants of the cost model.
  double cost(Node node) const override;
  double reading_cost(Node reader, const TensorMeta& operand) const override;
  double uncertainty() const override { return model_.uncertainty; }
  bool in_place_pays(Node /*scatter*/) const override { return !model_.fuses_pointwise; }
  double cache_bytes() const override { return model_.cache_bytes * model_.threads; }
  bool fuses_pointwise() const override { return model_.fuses_pointwise; }
  ///@}

  ///@{
  /// Scales `cost` or `reading_cost` by the ratio of the model's estimates at `values` and at the hints. A subclass
  /// that overrides only those two functions is therefore heard at every size.
  double cost_at(Node node, const SymbolValues& values) const override;
  double reading_cost_at(Node reader, const TensorMeta& operand, const SymbolValues& values) const override;
  ///@}

  /// Returns the constants from which the target estimates costs.
  const CostModel& cost_model() const { return model_; }

 private:
  CostModel model_;
  bool has_fused_ops_;
};

/// A target for a host that can lower only some ops or some nodes, and takes its costs from another target. weft adds
/// no node to the graph that the host cannot lower.
class RestrictedTarget : public Target {
 public:
  /// Makes a target that supports the ops for which `can_lower` returns true. Neither argument may be null.
  RestrictedTarget(std::shared_ptr<const Target> costs, std::function<bool(const OpDef&)> can_lower)
      : costs_(std::move(costs)), can_lower_(std::move(can_lower)) {}

  /// Makes a target that supports the nodes for which `can_lower` returns true. Neither argument may be null. A
  /// function that could also take an `OpDef`, as a generic lambda could, selects the other constructor.
  ///
  /// Passes choose between weft's fused ops and ATen's before there is a node, so the target has weft's fused ops only
  /// if `costs` has them too.
  template <class Predicate>
    requires(!std::is_invocable_v<Predicate&, const OpDef&> && std::is_invocable_r_v<bool, Predicate&, Node>)
  RestrictedTarget(std::shared_ptr<const Target> costs, Predicate can_lower)
      : costs_(std::move(costs)), can_lower_node_(std::move(can_lower)) {}

  ///@{
  /// Asks the constructor's `can_lower` function. The target that provides the costs does not restrict ATen's ops or
  /// the host's.
  bool can_lower(const OpDef& op) const override;
  bool can_lower(Node node) const override;
  ///@}

  ///@{
  /// Forwards to the target that provides the costs.
  double cost(Node node) const override { return costs_->cost(node); }
  double reading_cost(Node reader, const TensorMeta& operand) const override;
  double uncertainty() const override { return costs_->uncertainty(); }
  bool in_place_pays(Node scatter) const override { return costs_->in_place_pays(scatter); }
  double cost_at(Node node, const SymbolValues& values) const override { return costs_->cost_at(node, values); }
  double reading_cost_at(Node reader, const TensorMeta& operand, const SymbolValues& values) const override;
  double cache_bytes() const override { return costs_->cache_bytes(); }
  bool fuses_pointwise() const override { return costs_->fuses_pointwise(); }
  ///@}

 private:
  std::shared_ptr<const Target> costs_;
  /// One of the two functions is null.
  std::function<bool(const OpDef&)> can_lower_;
  std::function<bool(Node)> can_lower_node_;
};

/// Returns the built-in target with this name, and fails for an unknown name. `torch-cpu` and `torch-cuda` describe
/// eager PyTorch, and `inductor-cpu` and `inductor-cuda` describe `torch.compile` and AOTInductor. Those four have only
/// ATen ops. `cpu` and `cuda` describe weft's executors, which also have the fused ops. `onnxruntime` describes ONNX
/// Runtime on a CPU, and has the ATen ops that ONNX can express.
///
/// `constants` replace those of the target's cost model. An unknown constant or a value out of range is an error.
Result<std::shared_ptr<const Target>> standard_target(std::string_view name, const CostConstants& constants = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/target_impl.hpp"
#endif
