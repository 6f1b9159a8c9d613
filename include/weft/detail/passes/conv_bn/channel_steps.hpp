// Finds the chain of nodes after a layer that only scale and shift the layer's output channels by constants.
#pragma once

#include "weft/detail/passes/conv_bn/layer.hpp"

namespace weft::inline v1::passes::detail {

/// The kinds of node that a pass folds.
struct StepKinds {
  bool batch_norms = false, arithmetic = false;
};

/// One node of the chain. `input` is the operand through which the node receives the previous result of the chain.
struct ChannelStep {
  Node node;
  Value input;

  bool is_norm() const { return node.has_role(OpRole::batch_norm); }
};

/// Returns "add", "sub", "rsub", "mul", "div" or "neg" if `node` is that ATen op, and otherwise an empty string. A
/// division with a rounding mode does not count.
inline std::string arithmetic_kind(Node node) {
  if (!node || node.op().family != OpFamily::pointwise || !node.op().name.starts_with("aten.")) return {};
  std::string kind = node.op().short_name();
  const bool is_linear = kind == "add" || kind == "sub" || kind == "rsub" || kind == "mul" || kind == "neg" ||
                         (kind == "div" && node.arg("rounding_mode").is_none());
  return is_linear ? kind : "";
}

/// Returns the argument of an arithmetic step that does not come from the chain, or none for a `neg`.
inline Arg other_operand(const ChannelStep& step) {
  return step.node.arg(step.node.operand(0) == step.input ? "other" : "self");
}

/// Checks that an arithmetic step scales or shifts each channel by a constant. An error is the reason why it does not.
inline Status check_arithmetic(const Rewrite& rw, const Layer& layer, const ChannelStep& step) {
  const Arg other = other_operand(step);
  if (step.node.arg("alpha").get<Value>()) return unsupported("alpha is not a literal");
  if (arithmetic_kind(step.node) == "div" && step.node.operand(0) != step.input)
    return unsupported("the layer's result is the divisor");
  if (step.node.result().sizes() != step.input.sizes()) return unsupported("broadcasting would make the result larger");
  const Value constant = other.value_or(Value());
  for (std::int64_t d = -constant.rank(); constant && d < 0; ++d) {
    if (constant.size(d) != 1 && d != layer.channel_dim)
      return unsupported("{} varies within a channel", describe(constant));
  }
  return constant && !(constant.is_tensor() && rw.is_constant(constant))
             ? unsupported("{} is not constant", describe(constant))
             : Status();
}

/// Checks that a batch norm is in eval mode and normalises the layer's output channels. An error is the reason to
/// decline. The batch norm's parameters need not be constant.
inline Status check_batch_norm(const Layer& layer, const ChannelStep& step) {
  if (!is_eval_batch_norm(step.node)) return unsupported("the batch norm uses or returns the statistics of its batch");
  const bool fits = step.node.operand(0) == step.input && step.input.rank() + layer.channel_dim == 1;
  return fits ? Status() : unsupported("the batch norm runs along another dimension");
}

/// The chain of foldable nodes after a layer, in graph order. Each node is the only user of the result before it.
class ChannelSteps : public std::vector<ChannelStep> {
 public:
  /// Finds the longest chain that ends in the layer's own dtype. The chain may pass through wider dtypes. After a
  /// matrix product, it may also pass through reshapes that keep the last dimension.
  ///
  /// A pass that folds batch norms leaves plain arithmetic to `binary_folding`. Its chain is therefore empty unless it
  /// contains a batch norm, and its `stop_reason` is only ever about a batch norm.
  ChannelSteps(const Rewrite& rw, const Layer& layer, StepKinds kinds) {
    const DType dtype = layer.node.result().dtype();
    // The first `complete_length` steps end in the layer's dtype. `has_pending_arithmetic` says whether any later step
    // is more than a cast or a reshape.
    std::size_t complete_length = 0;
    bool has_pending_arithmetic = false;
    for (Value value = layer.node.result();; value = back().node.result()) {
      const ChannelStep step{sole_user(value), value};
      if (!step.node && kinds.batch_norms && std::ranges::any_of(value.uses(), is_input_of_norm))
        stop_reason_ = describe(value) + " has other users besides its batch norm";
      if (!step.node || step.node.effects().any() || step.node.result_count() == 0 || !step.node.result().is_tensor())
        break;
      const Value result = step.node.result();
      if (result.meta().device != value.meta().device || promote(result.dtype(), dtype) != result.dtype() ||
          !is_floating(result.dtype()))
        break;
      const bool keeps_rows = layer.product && is_reshape(step.node) && result.size(-1) == layer.channels() &&
                              can_express_sizes(result.sizes(), layer.node.result().sizes());
      const bool is_neutral = keeps_rows || is_cast(step.node);
      if (!is_neutral && !accept_step(rw, layer, step, kinds)) break;
      push_back(step);
      has_pending_arithmetic |= !is_neutral;
      if (has_pending_arithmetic && result.dtype() == dtype) {
        complete_length = size();
        has_pending_arithmetic = false;
      }
    }
    if (has_pending_arithmetic && stop_reason_.empty() && !kinds.batch_norms)
      stop_reason_ = "the result would be promoted to a wider dtype";
    resize(complete_length);
    if (kinds.batch_norms && std::ranges::none_of(*this, &ChannelStep::is_norm)) clear();
  }

  /// Returns why the chain stops before a node of a kind that the pass folds. The string is empty if no such node
  /// follows the chain.
  const std::string& stop_reason() const { return stop_reason_; }

  /// Returns whether folding the chain may change the weight, and not only the bias.
  bool scales() const {
    return std::ranges::any_of(*this, [](const ChannelStep& step) {
      const std::string kind = arithmetic_kind(step.node);
      if (kind == "add" || kind == "sub")
        return step.node.operand(0) != step.input && (kind == "sub" || step.node.arg("alpha").number() != 1.0);
      return !kind.empty() || step.is_norm();
    });
  }

  /// Appends every step of the chain to `map`.
  void apply(Rewrite& rw, ChannelMap& map) const {
    for (const ChannelStep& step : *this) {
      if (step.is_norm()) map.normalise(step.node);
      if (!arithmetic_kind(step.node).empty()) apply_arithmetic(rw, step, map);
    }
  }

 private:
  static bool is_input_of_norm(const Use& use) { return use.user.has_role(OpRole::batch_norm) && use.index == 0; }

  /// Returns whether `step` can be folded. If the step is of a kind that the pass folds but fails a check, this records
  /// the reason.
  bool accept_step(const Rewrite& rw, const Layer& layer, const ChannelStep& step, StepKinds kinds) {
    Status status;
    if (kinds.batch_norms && step.is_norm()) {
      status = check_batch_norm(layer, step);
      for (std::size_t i = 1; status && i < step.node.operand_count(); ++i) {
        if (!rw.is_constant(step.node.operand(i)))
          status = unsupported("{} is not constant", describe(step.node.operand(i)));
      }
    } else if (kinds.arithmetic && !arithmetic_kind(step.node).empty()) {
      // Arithmetic on two activations is ordinary, so it is not reported as a missed fold.
      const Value other = other_operand(step).value_or(Value());
      if (other.producer() && !rw.is_constant(other)) return false;
      status = check_arithmetic(rw, layer, step);
    } else {
      return false;
    }
    if (!status && (step.is_norm() || !kinds.batch_norms)) stop_reason_ = status.error().message;
    return static_cast<bool>(status);
  }

  static void apply_arithmetic(Rewrite& rw, const ChannelStep& step, ChannelMap& map) {
    const std::string kind = arithmetic_kind(step.node);
    if (kind == "neg") return map.multiply(map.vector(-1));
    const Value c = map.vector(other_operand(step));
    if (kind == "mul") return map.multiply(c);
    if (kind == "div") return map.multiply(rw("aten.reciprocal", {c}));
    // `add`, `sub` and `rsub` all compute first + alpha * second. The two subtractions negate alpha, and `rsub` also
    // swaps its operands.
    const double alpha = *step.node.arg("alpha").number() * (kind == "add" ? 1 : -1);
    const bool is_first = (step.node.operand(0) == step.input) != (kind == "rsub");
    if (!is_first && alpha != 1) map.multiply(map.vector(alpha));
    map.add(is_first && alpha != 1 ? rw.mul(c, alpha) : c);
  }

  std::string stop_reason_;
};

}  // namespace weft::inline v1::passes::detail
