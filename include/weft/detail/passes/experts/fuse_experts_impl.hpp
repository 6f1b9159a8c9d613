// A pair is a token and one of its choices. From the first product to the final sum, every step of an expert layer has
// one row for each pair. The rows are either in the order of their tokens, or in the order of a sort by expert. The
// match walks back from the sum, and keeps track of that order.
#pragma once

#include "weft/detail/passes/experts/routing.hpp"
#include "weft/passes/algebra/fuse_experts.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Matches the expert layer that ends in one sum, and stages its replacement.
class ExpertLayerMatch {
 public:
  ExpertLayerMatch(Node sum, Rewrite& rw)
      : rw_(rw),
        sum_(sum),
        tokens_(sum.operand(0).size(0)),
        hidden_(sum.operand(0).size(2)),
        choices_(sum.operand(0).size(1).constant()),
        steps_{sum} {}

  /// Whether the node could be the sum over the choices of each token.
  static bool may_end_layer(Node node) {
    return node.is("aten.sum.dim_IntList") && node.operand(0).rank() == 3 && node.arg("dim") == Arg::List{1} &&
           node.operand(0).size(1).is_constant() && is_floating(node.result().dtype());
  }

  /// Does nothing unless the sum adds the weighted results of an `ExpertProduct`. Declines if it does, but the op
  /// cannot express the layer.
  void rewrite() {
    const Value results = before_weights(sum_.operand(0));
    if (!weights_ || !(expert_product(results.producer()) || adds_bias(results))) return;
    if (const Status fused = fuse(results); !fused) rw_.decline(fused.error());
  }

 private:
  /// The GPU's kernel takes no more experts.
  static constexpr std::int64_t most_experts = 8192;

  Status fuse(Value results) {
    if (rw_.contract().mode == Mode::training) return unsupported("the op keeps nothing for a backward pass");
    WEFT_ASSIGN(const ExpertProduct down, product_of(results));
    const Size inner = down.matrices.size(2);
    WEFT_ASSIGN(const Value both, before_gate(before_masks(down.rows, inner), inner));
    WEFT_ASSIGN(const ExpertProduct gate_up, product_of(before_masks(both, inner * 2)));
    WEFT_TRY(check_matrices(gate_up, down));
    const DType dtype = down.matrices.dtype();
    WEFT_ASSIGN(const Value result, checked_result(dtype));
    WEFT_TRY(rw_.may_reassociate(result));

    const Value x = token_rows(gate_up.rows);
    if (!x) return unsupported("{} does not hold a row of one tensor for each choice", describe(gate_up.rows));
    WEFT_ASSIGN(const Value ids, chosen_ids(gate_up, down));
    WEFT_ASSIGN(const Value weights, routing_weights(x));
    for (const Value operand : {ids, weights, gate_up.matrices, down.matrices}) {
      if (operand.meta().device != x.meta().device) return unsupported("the operands are on different devices");
    }
    const Value layer =
        rw_(fused::expert_layer, {x, ids, weights, gate_up.matrices, down.matrices, std::string(activation_)});
    rw_.replace(result, reshape_to(rw_, layer, result.sizes()));
    return {};
  }

  // The rows, from the sum back to the tokens

  Size pairs() const { return tokens_ * choices_; }

  bool has_rows(Value value, Size width) const {
    return value.size(-1) == width && value.meta().numel() == pairs() * width;
  }

  /// Walks back through reshapes, copies and casts between floats, which count as steps of the layer.
  Value before_casts(Value value) {
    return walk_back(value, [&](Value each) {
      const Node node = each.producer();
      if (!keeps_order(node) || !is_floating(node.operand(0).dtype())) return false;
      steps_.push_back(node);
      return true;
    });
  }

  static bool is_zero(const Arg& arg) {
    const Node node = arg.value_or(Value()).producer();
    return (node.is("aten.scalar_tensor") ? node.arg("s") : arg).number() == 0.0;
  }

  /// If `value` is another tensor in which a mask has set whole rows to zero, notes the mask and returns that tensor.
  /// Wherever in the layer that happens, the pair then adds nothing.
  Value unmasked(Value value, Size width) {
    const Node node = value.producer();
    const bool fills = computes(node, {"aten.masked_fill.Scalar", "aten.masked_fill.Tensor"});
    if (!fills && !computes(node, {"aten.where.self", "aten.where.ScalarSelf"})) return {};
    const Value rows = node.operand(fills ? "self" : "other"), mask = node.operand(fills ? "mask" : "condition");
    if (!is_zero(node.arg(fills ? "value" : "self")) || !has_rows(value, width) || rows.sizes() != value.sizes() ||
        !has_rows(mask, 1))
      return {};
    masks_.push_back({mask, order_});
    return rows;
  }

  /// Walks back through casts and masks.
  Value before_masks(Value value, Size width) {
    for (std::size_t i = 0; i < max_view_steps; ++i) {
      value = before_casts(value);
      const Value rows = unmasked(value, width);
      if (!rows) break;
      steps_.push_back(value.producer());
      value = rows;
    }
    return value;
  }

  /// Walks back through the product with the weights and the return to the order of the tokens, whichever comes first.
  Value before_weights(Value value) {
    while (true) {
      value = before_masks(value, hidden_);
      const Node node = value.producer();
      if (const std::optional<PickedRows> rows = picked_rows(value); rows && !order_) {
        order_ = inverted_order(rows->indices);
        if (!order_ || order_.size(0) != pairs() || rows->source.size(0) != pairs()) return {};
        value = rows->source;
      } else if (!weights_ && computes(node, {"aten.mul.Tensor"}) && node.operand_count() == 2 &&
                 has_rows(value, hidden_)) {
        const std::size_t factor = has_rows(node.operand(1), 1) ? 1 : 0;
        if (!has_rows(node.operand(factor), 1) || node.operand(1 - factor).sizes() != value.sizes()) return {};
        weights_ = {node.operand(factor), order_};
        value = node.operand(1 - factor);
      } else {
        return value;
      }
      steps_.push_back(node);
    }
  }

  static bool adds_bias(Value value) {
    const Node node = value.producer();
    return computes(node, {"aten.add.Tensor"}) && expert_product(before_copies(node.operand(0)).producer());
  }

  Result<ExpertProduct> product_of(Value value) {
    if (adds_bias(value)) return unsupported("the experts have biases");
    const std::optional<ExpertProduct> product = expert_product(value.producer());
    if (!product || value.size(0) != pairs())
      return unsupported("{} is no product with the experts' matrices", describe(value));
    if (product->is_transposed || !is_contiguous(product->matrices.meta()))
      return unsupported("{} is not contiguous with a row for each output", describe(product->matrices));
    if (product->matrices.producer().has_role(OpRole::dequantize) || is_quantized(product->node))
      return unsupported("the experts are quantised");
    steps_.push_back(product->node);
    return *product;
  }

  /// Returns the two factors of a product that broadcasts neither, before their casts, or no values.
  Values factors(Value value) {
    const Node node = value.producer();
    if (!computes(node, {"aten.mul.Tensor"}) || node.operand_count() != 2 ||
        node.operand(0).sizes() != node.operand(1).sizes())
      return {};
    steps_.push_back(node);
    return {before_casts(node.operand(0)), before_casts(node.operand(1))};
  }

  /// If `value` is an activation of another tensor, notes the activation and returns that tensor. Core ATen spells
  /// `silu(x)` as `x * sigmoid(x)`.
  Value before_activation(Value value) {
    const Node node = value.producer();
    if (const fused::ActivationDef* activation =
            node ? fused::activation_of(node.op(), node.arg("approximate")) : nullptr) {
      activation_ = activation->name;
      steps_.push_back(node);
      return before_casts(node.operand(0));
    }
    const Values both = factors(value);
    for (std::size_t i = 0; i < both.size(); ++i) {
      const Node sigmoid = both[i].producer();
      if (!sigmoid.is("aten.sigmoid") || before_casts(sigmoid.operand(0)) != both[1 - i]) continue;
      activation_ = "silu";
      steps_.push_back(sigmoid);
      return both[1 - i];
    }
    return {};
  }

  /// If `value` is the given half of each row of another tensor, returns that tensor.
  Value before_halving(Value value, int half, Size inner) {
    const std::optional<Piece> piece = value ? rw_.pieces().of(value) : std::nullopt;
    if (!piece || piece->start != inner * half || piece->length != inner ||
        piece->source.size(piece->dim) != inner * 2 || !has_rows_of(piece->source, piece->dim, 1))
      return {};
    steps_.push_back(value.producer());
    return before_casts(piece->source);
  }

  /// Returns `both`, given `activation(both[:, :inner]) * both[:, inner:]`.
  Result<Value> before_gate(Value gated, Size inner) {
    const Values sides = factors(gated);
    for (std::size_t i = 0; i < sides.size(); ++i) {
      const Value both = before_halving(sides[i], 1, inner);
      if (!both) continue;
      const Value gate = before_activation(sides[1 - i]);
      if (!gate) return unsupported("{} is none of the op's activations", describe(sides[1 - i]));
      if (before_halving(gate, 0, inner) == both) return both;
    }
    return unsupported("{} is not the activated first half of a product times its second half", describe(gated));
  }

  /// Returns the tensor `[tokens, hidden]` of which `rows` holds one row for each pair, or null if there is none.
  Value token_rows(Value rows) {
    Value order = order_;
    for (std::size_t i = 0; i < max_view_steps; ++i) {
      rows = before_copies(rows);
      const std::optional<PickedRows> picked = picked_rows(rows);
      if (picked && picked->source.sizes() == Sizes{tokens_, hidden_} &&
          holds_tokens(picked->indices, order, tokens_, choices_))
        return picked->source;
      // Only masks of rows that are still in the products' order are noted.
      if (const Value source = order == order_ ? unmasked(rows, hidden_) : Value()) {
        rows = source;
      } else if (order) {
        rows = before_sorting(rows, std::exchange(order, {}));
      } else {
        const Value x = rows ? repeated_rows(rows, choices_, hidden_) : Value();
        return x ? by_token(x, hidden_) : x;
      }
    }
    return {};
  }

  /// Returns `value` as a matrix with one row for each token, by undoing its reshapes if that is enough.
  Value by_token(Value value, Size width) {
    const Sizes sizes{tokens_, width};
    value = walk_back(value, [&](Value each) { return each.sizes() != sizes && is_reshape(each.producer()); });
    return reshape_to(rw_, value, sizes);
  }

  Status check_matrices(const ExpertProduct& gate_up, const ExpertProduct& down) {
    const Sizes& sizes = down.matrices.sizes();
    if (!std::ranges::all_of(sizes, [](Size size) { return size.is_constant() && size.constant() > 0; }) ||
        choices_ == 0)
      return unsupported("the sizes of {} are symbolic or 0", describe(down.matrices));
    if (sizes[1] != hidden_ || gate_up.matrices.sizes() != Sizes{sizes[0], sizes[2] * 2, hidden_})
      return unsupported("the layer's input and its result differ in width");
    experts_ = sizes[0].constant();
    if (experts_ > most_experts) return unsupported("there are more than {} experts", most_experts);
    const DType dtype = down.matrices.dtype();
    if (gate_up.matrices.dtype() != dtype || (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16))
      return unsupported("the matrices are not all in one of f32, bf16 and f16");
    return {};
  }

  /// Returns the layer's result in `dtype`, having checked that no step is narrower and that nothing else reads a step.
  Result<Value> checked_result(DType dtype) {
    const Node cast = sole_user(sum_.result());
    const Value result =
        sum_.result().dtype() != dtype && is_cast(cast) && keeps_order(cast) ? cast.result() : sum_.result();
    if (result.dtype() != dtype) return unsupported("the result does not have the dtype of the matrices");
    std::ranges::sort(steps_, [](Node a, Node b) { return a.is_before(b); });
    steps_.erase(std::unique(steps_.begin(), steps_.end()), steps_.end());
    std::map<ValueId, std::size_t> reads;
    for (const Node step : steps_) {
      for (std::size_t i = 0; i < step.operand_count(); ++i)
        reads[step.operand(i)] += step.access(i) != Access::metadata;
    }
    for (const Node step : steps_) {
      for (const Value value : step.results()) {
        if (value.dtype() != dtype && value.dtype() < DType::f32)
          return unsupported("{} is rounded to {}", describe(value), to_string(value.dtype()));
        if (step != sum_ && value.data_use_count() > reads[value])
          return unsupported("{} has other readers", describe(value));
      }
    }
    return result;
  }

  // The routing

  Result<Value> routing_weights(Value x) {
    const auto before_widening = [&](Value value) {
      return walk_back(value, [&](Value each) {
        const DType source = each.producer().operand(0).dtype();
        const auto suits = [&](DType dtype) { return dtype == DType::f32 || dtype == x.dtype(); };
        return keeps_order(each.producer()) && suits(source) && suits(each.dtype());
      });
    };
    Value weights = before_widening(weights_.value);
    if (weights_.order) weights = before_widening(before_sorting(weights, weights_.order));
    if (!weights) return unsupported("the weights are not sorted as the rows are");
    if (weights.dtype() != DType::f32 && weights.dtype() != x.dtype())
      return unsupported("the weights are {}", to_string(weights.dtype()));
    return by_token(weights, choices_);
  }

  /// Returns the ids for the op, which name no expert where the layer leaves a pair out.
  Result<Value> chosen_ids(const ExpertProduct& gate_up, const ExpertProduct& down) {
    const ExpertRouting routing(rw_, experts_, order_);
    WEFT_ASSIGN(const Value chosen, routing.experts_of(gate_up));
    WEFT_ASSIGN(const Value second, routing.experts_of(down));
    if (chosen != second || !gate_up.ends != !down.ends) return unsupported("the two products are routed differently");
    Value ids = chosen;
    const bool may_fail =
        !down.ends && !routing.range_of(gate_up.picked.indices, gate_up.node).is_within({0, experts_ - 1});
    if (may_fail) {
      // Picking from the experts' numbers fails and wraps around as picking from their matrices did.
      const Value numbers = rw_("aten.arange", {experts_, {"device", down.matrices.meta().device}});
      ids = gate_up.picked.wraps && down.picked.wraps ? rw_("aten.index.Tensor", {numbers, Arg::List{ids}})
                                                      : rw_("aten.index_select", {numbers, 0, rw_.reshape(ids, {-1})});
    }
    ids = by_token(ids, choices_);
    std::set<ValueId> applied;
    for (const PerPair& each : masks_) {
      WEFT_ASSIGN(const Value mask, routing.needed_mask(each, may_fail ? Value() : chosen));
      if (mask && applied.insert(mask).second)
        ids = rw_("aten.masked_fill.Scalar", {ids, by_token(mask, choices_), experts_});
    }
    return ids;
  }

  Rewrite& rw_;
  Node sum_;
  Size tokens_, hidden_;
  std::int64_t choices_, experts_ = 0;
  /// The nodes from the first product to the sum, which the op makes needless.
  std::vector<Node> steps_;
  /// The order of the rows that the walk has reached, which is null while it is that of the tokens.
  Value order_;
  PerPair weights_;
  std::vector<PerPair> masks_;
  std::string_view activation_;
};

}  // namespace detail

WEFT_INLINE Pass fuse_experts() {
  const auto run = [](PassContext& pass) {
    Rewriter& rewriter = pass.rewriter;
    // A host's target that has weft's other fused ops need not know this one.
    const StandardTargetArguments* standard = pass.target ? pass.target->standard_arguments() : nullptr;
    if (pass.option<bool>("only_if_profitable") && !(standard && standard->name == "cuda")) return Status();
    bool has_fused = false;
    for (const Node node : rewriter.graph().nodes()) {
      if (!node.is_placed() || !detail::ExpertLayerMatch::may_end_layer(node)) continue;
      has_fused |=
          rewriter.attempt({&node, 1}, [&](Rewrite& rw) { detail::ExpertLayerMatch(node, rw).rewrite(); }).has_value();
    }
    // The old steps that work in place have effects, so commit has kept them.
    if (has_fused) rewriter.remove_dead_writes();
    return Status();
  };
  return {.name = "fuse_experts",
          .stage = Stage::pre_grad,
          .description = "the steps of a mixture of experts become one weft.expert_layer",
          .run = run,
          .options = {{"only_if_profitable", false, "the pass runs only for the target cuda"}}};
}

}  // namespace weft::inline v1::passes
