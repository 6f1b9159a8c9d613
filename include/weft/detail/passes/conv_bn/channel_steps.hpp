// Finds the chain of ops after a layer that only scale and shift its output channels by constants.
#pragma once

#include "weft/detail/passes/conv_bn/layer.hpp"

namespace weft::inline v1::passes::detail {

struct StepKinds {
  bool batch_norms = false, arithmetic = false;
};

/// A node of the chain, and its operand that the chain comes through.
struct ChannelStep {
  Node node;
  Value input;
};

/// "add", "sub", "rsub", "mul", "div" or "neg"; else empty.
inline std::string arithmetic_kind(Node node) {
  if (!node || node.op().family != OpFamily::pointwise || !node.op().name.starts_with("aten.")) return {};
  std::string kind = node.op().short_name();
  const bool is_linear = kind == "add" || kind == "sub" || kind == "rsub" || kind == "mul" || kind == "neg" ||
                         (kind == "div" && node.arg("rounding_mode").is_none());
  return is_linear ? kind : "";
}

inline Arg other_operand(const ChannelStep& step) {
  return step.node.arg(step.node.operand(0) == step.input ? "other" : "self");
}

inline Status check_arithmetic(const Rewrite& rw, const Layer& layer, const ChannelStep& step) {
  const Arg other = other_operand(step);
  if (step.node.arg("alpha").get<Value>()) return unsupported("alpha is not a literal");
  if (arithmetic_kind(step.node) == "div" && step.node.operand(0) != step.input)
    return unsupported("it is the divisor");
  if (step.node.result().sizes() != step.input.sizes()) return unsupported("the result would grow");
  const Value constant = other.value_or(Value());
  for (std::int64_t d = -constant.rank(); constant && d < 0; ++d) {
    if (constant.size(d) != 1 && d != layer.channel_dim)
      return unsupported("{} varies within a channel", describe(constant));
  }
  return constant && !(constant.is_tensor() && rw.is_constant(constant))
             ? unsupported("{} is not constant", describe(constant))
             : Status();
}

inline Status check_batch_norm(const Layer& layer, const ChannelStep& step) {
  if (!is_eval_batch_norm(step.node)) return unsupported("the batch norm uses or returns the statistics of its batch");
  const bool fits = step.node.operand(0) == step.input && step.input.rank() + layer.channel_dim == 1;
  return fits ? Status() : unsupported("the batch norm runs along another dimension");
}

class ChannelSteps : public std::vector<ChannelStep> {
 public:
  /// The longest chain that ends in the layer's own dtype. It may pass through wider ones, and a product's through
  /// reshapes of its rows.
  ChannelSteps(const Rewrite& rw, const Layer& layer, StepKinds kinds) {
    const DType dtype = layer.node.result().dtype();
    std::size_t complete = 0;
    bool computes = false;
    for (Value value = layer.node.result();; value = back().node.result()) {
      const ChannelStep step{sole_user(value), value};
      if (!step.node && kinds.batch_norms) note_shared_norm(value);
      if (!step.node || step.node.effects().any() || step.node.result_count() == 0 || !step.node.result().is_tensor())
        break;
      const Value result = step.node.result();
      if (result.meta().device != value.meta().device || promote(result.dtype(), dtype) != result.dtype() ||
          !is_floating(result.dtype()))
        break;
      const bool keeps_rows = layer.product && is_reshape(step.node) && result.size(-1) == layer.channels() &&
                              can_express_sizes(result.sizes(), layer.node.result().sizes());
      const bool is_neutral = keeps_rows || is_cast(step.node);
      if (!is_neutral && !takes(rw, layer, step, kinds)) break;
      push_back(step);
      computes |= !is_neutral;
      if (computes && result.dtype() == dtype) {
        complete = size();
        computes = false;
      }
    }
    if (computes && objection_.empty()) objection_ = "the result would be promoted";
    resize(complete);
  }

  /// Why the chain does not go on into an op of the right kind; empty if there is no such op.
  const std::string& objection() const { return objection_; }

  /// Whether that op is a batch norm.
  bool stops_at_norm() const { return stops_at_norm_; }

  /// Whether the chain may change the weight, and not only the bias.
  bool scales() const {
    return std::ranges::any_of(*this, [](const ChannelStep& step) {
      const std::string kind = arithmetic_kind(step.node);
      if (kind == "add" || kind == "sub")
        return step.node.operand(0) != step.input && (kind == "sub" || step.node.arg("alpha").number() != 1.0);
      return !kind.empty() || step.node.has_role(OpRole::batch_norm);
    });
  }

  void apply(Rewrite& rw, ChannelMap& map) const {
    for (const ChannelStep& step : *this) {
      if (step.node.has_role(OpRole::batch_norm)) map.normalise(step.node);
      if (!arithmetic_kind(step.node).empty()) apply_arithmetic(rw, step, map);
    }
  }

 private:
  void note_shared_norm(Value value) {
    value.for_each_use(
        [&](const Use& use) { stops_at_norm_ |= use.user.has_role(OpRole::batch_norm) && use.index == 0; });
    if (stops_at_norm_) objection_ = describe(value) + " has other users than its batch norm";
  }

  bool takes(const Rewrite& rw, const Layer& layer, const ChannelStep& step, StepKinds kinds) {
    Status status;
    if (kinds.batch_norms && step.node.has_role(OpRole::batch_norm)) {
      status = check_batch_norm(layer, step);
      for (std::size_t i = 1; status && i < step.node.operand_count(); ++i) {
        if (!rw.is_constant(step.node.operand(i)))
          status = unsupported("{} is not constant", describe(step.node.operand(i)));
      }
    } else if (kinds.arithmetic && !arithmetic_kind(step.node).empty()) {
      // Two activations that meet are no near miss.
      const Value other = other_operand(step).value_or(Value());
      if (other.producer() && !rw.is_constant(other)) return false;
      status = check_arithmetic(rw, layer, step);
    } else {
      return false;
    }
    if (!status) objection_ = status.error().message;
    stops_at_norm_ = !status && step.node.has_role(OpRole::batch_norm);
    return static_cast<bool>(status);
  }

  static void apply_arithmetic(Rewrite& rw, const ChannelStep& step, ChannelMap& map) {
    const std::string kind = arithmetic_kind(step.node);
    if (kind == "neg") return map.multiply(map.vector(-1));
    const Value c = map.vector(other_operand(step));
    if (kind == "mul") return map.multiply(c);
    if (kind == "div") return map.multiply(rw("aten.reciprocal", {c}));
    // The rest are first + alpha * second, where rsub has its operands the other way round.
    const double alpha = *step.node.arg("alpha").number() * (kind == "add" ? 1 : -1);
    const bool is_first = (step.node.operand(0) == step.input) != (kind == "rsub");
    if (!is_first && alpha != 1) map.multiply(map.vector(alpha));
    map.add(is_first && alpha != 1 ? rw.mul(c, alpha) : c);
  }

  std::string objection_;
  bool stops_at_norm_ = false;
};

}  // namespace weft::inline v1::passes::detail
