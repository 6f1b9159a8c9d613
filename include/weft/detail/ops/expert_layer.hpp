// `weft.expert_layer`, a layer of gated MLPs of which each token chooses some:
//
//     y[t] = Σ weights[t, j] * down[e] (activation(gate[e] x[t]) * up[e] x[t]),  where e = ids[t, j]
//
// `gate_up[e]` holds the rows of `gate[e]` and then those of `up[e]`. An id that names no expert adds nothing. A graph
// that needs such an id to fail, to wrap around or to be clamped does that to the ids before the call.
#pragma once

#include "weft/detail/ops/decompositions/formula.hpp"
#include "weft/detail/ops/grouped.hpp"

namespace weft::inline v1::detail {

inline const fused::ActivationDef* find_activation(const Arg& name) {
  const auto* found = std::ranges::find(fused::activations, name.value_or(std::string()), &fused::ActivationDef::name);
  return found == fused::activations.end() ? nullptr : found;
}

inline Status infer_expert_layer(Call& call) {
  const TensorMeta &x = call.self(), &ids = call.tensor("ids"), &weights = call.tensor("weights"),
                   &gate_up = call.tensor("gate_up"), &down = call.tensor("down");
  for (const TensorMeta* matrix : {&x, &ids, &weights}) WEFT_TRY(check_rank(*matrix, 2, 2));
  for (const TensorMeta* matrices : {&gate_up, &down}) WEFT_TRY(check_rank(*matrices, 3, 3));
  if (!is_floating(x.dtype) || gate_up.dtype != x.dtype || down.dtype != x.dtype)
    return invalid("x, gate_up and down must have one floating dtype");
  if (ids.dtype != DType::i32 && ids.dtype != DType::i64) return invalid("the ids are {}", to_string(ids.dtype));
  if (weights.dtype != DType::f32 && weights.dtype != x.dtype)
    return invalid("the weights must be f32 or have the dtype of x");
  const Size tokens = x.size(0), hidden = x.size(1), choices = ids.size(1), experts = down.size(0),
             inner = down.size(2);
  for (const Size size : {hidden, choices, experts, inner}) {
    if (surely(equal(size, 0))) return invalid("only the number of tokens may be 0");
  }
  const auto check = [&](std::string_view name, const Sizes& wanted) -> Status {
    const Sizes& sizes = call.tensor(name).sizes;
    if (std::ranges::equal(sizes, wanted, [](Size a, Size b) { return possibly(equal(a, b)); })) return {};
    return invalid("{} is {} instead of {}", name, to_string(sizes), to_string(wanted));
  };
  WEFT_TRY(check("ids", {tokens, choices}));
  WEFT_TRY(check("weights", {tokens, choices}));
  WEFT_TRY(check("gate_up", {experts, inner * 2, hidden}));
  WEFT_TRY(check("down", {experts, hidden, inner}));
  if (const Arg& name = call.arg("activation"); !find_activation(name))
    return invalid("there is no activation {}", quote(name.value_or(std::string())));
  return call.exact_result(contiguous_tensor(x.dtype, x.sizes, x.device));
}

/// Builds a call of `weft.expert_layer` from ATen ops. A pair is a token and one of its choices. Each of the three
/// forms returns the results of all pairs, as `[tokens, choices, hidden]`.
class ExpertLayerSteps {
 public:
  ExpertLayerSteps(Builder& b, Node node)
      : b_(b),
        node_(node),
        x_(node.operand("x")),
        gate_up_(node.operand("gate_up")),
        down_(node.operand("down")),
        ids_(converted(b, node.operand("ids"), DType::i64)),
        experts_(b.size(down_, 0)),
        chosen_(b("aten.clamp", {ids_, 0, last_expert()})) {}

  /// Sorts the pairs by their experts, so that each expert makes one product of all its rows.
  Value sorted() {
    const Value experts = b_.flatten(chosen_), order = b_("aten.argsort", {experts});
    const Value rows = pick(x_, b_("aten.div.Tensor_mode", {order, b_.size(ids_, 1), "floor"}));
    const Value zeros = b_("aten.new_zeros", {experts, Arg::List{experts_}});
    const Value counts = b_("aten.scatter_add", {zeros, 0, experts, b_("aten.ones_like", {experts})});
    const Value ends = b_("aten.cumsum", {counts, 0, DType::i32});
    const auto product = [&](Value left, Value matrices) {
      return b_("aten._grouped_mm", {left, b_.transpose(matrices, 1, 2), ends});
    };
    const Value results = product(gated(product(rows, gate_up_)), down_);
    return by_token(pick(results, b_("aten.argsort", {order})));
  }

  /// Copies an expert's matrices for each pair.
  Value gathered() {
    const Value experts = b_.flatten(chosen_);
    const auto product = [&](Value rows, Value matrices) {
      return b_.flatten(b_("aten.bmm", {pick(matrices, experts), b_.unsqueeze(rows, 2)}), 1);
    };
    const Value rows = b_.flatten(b_.expand(b_.unsqueeze(x_, 1), {-1, b_.size(ids_, 1), -1}), 0, 1);
    return by_token(product(gated(product(rows, gate_up_)), down_));
  }

  /// Applies every expert to every token, and keeps the results that were chosen.
  Value dense() {
    const auto product = [&](Value rows, Value matrices) {
      return b_("aten.bmm", {rows, b_.transpose(matrices, 1, 2)});
    };
    const Value all = product(gated(product(b_.expand(x_, {experts_, -1, -1}), gate_up_)), down_);
    return b_("aten.index.Tensor", {all, Arg::List{chosen_, b_.unsqueeze(count_to(b_.size(x_, 0)), 1)}});
  }

  /// Returns the layer's result, given those of the pairs.
  Value combined(Value pairs) {
    const Value weights = converted(b_, node_.operand("weights"), std::max(x_.dtype(), DType::f32));
    const Value is_absent = b_.unsqueeze(b_("aten.ne.Tensor", {ids_, chosen_}), 2);
    const Value terms = b_("aten.masked_fill.Scalar", {b_.mul(pairs, b_.unsqueeze(weights, 2)), is_absent, 0});
    return b_("aten.type_as", {b_("aten.sum.dim_IntList", {terms, Arg::List{1}}), x_});
  }

 private:
  Arg last_expert() const {
    return down_.size(0).is_constant() ? Arg(down_.size(0).constant() - 1) : b_("python._operator.sub", {experts_, 1});
  }
  Value count_to(const Arg& end) { return b_("aten.arange", {end, {"device", x_.meta().device}}); }
  Value pick(Value from, Value indices) { return b_("aten.index_select", {from, 0, indices}); }
  Value by_token(Value pairs) { return b_.reshape(pairs, {b_.size(x_, 0), b_.size(ids_, 1), b_.size(x_, 1)}); }

  Value gated(Value both) {
    const fused::ActivationDef& activation = *find_activation(node_.arg("activation"));
    const Values halves = b_.call("aten.chunk", {both, 2, -1}, 2);
    return b_.mul(b_(activation.op, activation_args(activation, halves[0])), halves[1]);
  }

  Builder& b_;
  Node node_;
  Value x_, gate_up_, down_, ids_;
  Arg experts_;
  /// The ids, clamped so that each names an expert.
  Value chosen_;
};

/// Whether PyTorch can both run and trace the layer's products as `_grouped_mm`. It traces only bf16, needs rows that
/// are multiples of 16 bytes, and takes fewer than 1024 groups on a GPU.
inline bool suits_grouped_mm(Node layer) {
  const Value down = layer.operand("down");
  const auto is_aligned = [](Size size) { return size.is_constant() && size.constant() % 8 == 0; };
  return down.dtype() == DType::bf16 && is_aligned(down.size(1)) && is_aligned(down.size(2)) &&
         surely(less(down.size(0), 1024)) && is_contiguous(down.meta()) &&
         is_contiguous(layer.operand("gate_up").meta());
}

inline Values lower_expert_layer(Builder& b, Node node) {
  ExpertLayerSteps steps(b, node);
  if (suits_grouped_mm(node)) return {steps.combined(steps.sorted())};
  // The gathered matrices may take no more memory than the layer's own.
  const bool has_few_pairs = !possibly(less(node.operand("down").size(0), node.operand("ids").meta().numel()));
  return {steps.combined(has_few_pairs ? steps.gathered() : steps.dense())};
}

/// weft's own kernels of `_grouped_mm` take any dtype and any strides.
inline Values decompose_expert_layer(Builder& b, Node node) {
  ExpertLayerSteps steps(b, node);
  return {steps.combined(steps.sorted())};
}

inline void add_expert_layer_op(OpTable& table) {
  table.add("weft.expert_layer(Tensor x, Tensor ids, Tensor weights, Tensor gate_up, Tensor down, str activation)",
            {.infer = infer_expert_layer,
             .family = OpFamily::gemm,
             .layout_use = LayoutUse::none,
             .lower = lower_expert_layer,
             .decompose = decompose_expert_layer});
}

}  // namespace weft::inline v1::detail
