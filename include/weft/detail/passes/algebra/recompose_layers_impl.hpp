#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/algebra/recompose_layers.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the operand of the product `mul` that is not `factor`, or null if `mul` is no product of two tensors.
inline Value other_factor(Node mul, Value factor) {
  const Value other = mul.is("aten.mul.Tensor") ? mul.operand(mul.operand(0) == factor ? 1 : 0) : Value();
  return other && other.is_tensor() ? other : Value();
}

/// Returns x if `value` is x², and null otherwise.
inline Value squared_operand(Value value) {
  const Node node = value.producer();
  const bool squares = node.is("aten.square") ||
                       (node.is("aten.pow.Tensor_Scalar") && node.arg("exponent").number() == 2.0) ||
                       (node.is("aten.mul.Tensor") && node.operand(0) == node.operand(1));
  return squares ? node.operand(0) : Value();
}

/// w * (x * rsqrt(mean(x², -1) + eps)) = rms_norm(x, w, eps)
inline void recompose_rms_norm(const Match& match, Rewrite& rw) {
  const Value factor = match.root().result(), x = squared_operand(match["squares"]);
  const Node mean = match.node("mean"), scaled = sole_user(factor);
  const std::optional<double> eps = match.arg("eps").number();
  if (!x || x.rank() == 0 || other_factor(scaled, factor) != x || !eps ||
      match.node("sum").arg("alpha").number() != 1.0 || mean.arg("dim") != Arg::List{x.rank() - 1} ||
      mean.arg("keepdim") != true || !mean.arg("dtype").is_none() || !x.size(-1).is_constant() || is_empty(x.meta()) ||
      is_quantized(scaled))
    return;
  // `rms_norm` widens a narrower input, whose squares then no longer overflow.
  if (x.dtype() != DType::f32 && x.dtype() != DType::f64) return rw.decline("the norm is not computed in f32 or f64");
  if (!is_contiguous(x.meta())) return rw.decline("{} is not contiguous", describe(x));

  const Node weighted = sole_user(scaled.result());
  Value weight = other_factor(weighted, scaled.result());
  // A product promotes its operands to one dtype, also after `.to()` has converted the module, and a norm does not.
  if (weight && (weight.sizes() != Sizes{x.size(-1)} || weight.dtype() != x.dtype() || weight == scaled.result() ||
                 !rw.follows_module_dtype(weight) || !rw.follows_module_dtype(x) || is_quantized(weighted)))
    weight = {};
  const Value result = (weight ? weighted : scaled).result();
  if (const Status allowed = rw.may_reassociate(result); !allowed) return rw.decline(allowed.error());
  rw.replace(result, rw("aten.rms_norm", {x, Arg::List{x.size(-1).constant()}, weight, *eps}));
}

/// If `repeated` holds each head of a tensor several times in a row, returns that tensor, which may have a further
/// dimension of size 1 after its heads. Returns null otherwise.
inline Value distinct_heads(Value repeated) {
  const Node last = repeated.producer();
  if (repeated.rank() != 4 || repeated.data_use_count() != 1) return {};
  if (last.is("aten.repeat_interleave.self_int")) return last.arg("dim") == 1 ? last.operand(0) : Value();
  const Node expand = last.operand(0).producer();
  if (!is_reshape(last) || !expand.has_role(OpRole::expand) || expand.result().rank() != 5) return {};
  const Sizes &all = expand.result().sizes(), &merged = repeated.sizes();
  const bool repeats = expand.operand(0).sizes() == Sizes{all[0], all[1], 1, all[3], all[4]} &&
                       merged == Sizes{all[0], all[1] * all[2], all[3], all[4]};
  return repeats ? expand.operand(0) : Value();
}

/// attention(q, repeat(k), repeat(v)) = attention(q, k, v, enable_gqa=true)
inline void share_heads(const Match& match, Rewrite& rw) {
  const Node node = match.root();
  const Value query = node.operand(0);
  const Values heads{distinct_heads(node.operand(1)), distinct_heads(node.operand(2))};
  if (!heads[0] || !heads[1] || query.rank() != 4 || heads[0].size(1) != heads[1].size(1) || is_quantized(node) ||
      query.size(1) != node.operand(1).size(1) || query.size(1) != node.operand(2).size(1) ||
      !heads[0].size(1).is_constant() || is_empty(node.result().meta()))
    return;
  // On a GPU, the only kernel that takes a mask or f32 has no groups.
  if (query.meta().device != Device{}) return rw.decline("only the CPU has a grouped kernel for every call");
  std::vector<Arg> args = node.args();
  for (std::size_t i = 0; i < heads.size(); ++i) {
    const std::optional<Layout>& layout = heads[i].meta().layout;
    if (!layout || layout->strides.back() != 1) return rw.decline("the rows of {} are strided", describe(heads[i]));
    const Node view = heads[i].producer();
    const bool only_adds_dim = is_reshape(view) && view.operand(0).rank() == 4 &&
                               with_dim(view.operand(0).sizes(), 2, 1) == heads[i].sizes() &&
                               heads[i].aliasing() == Aliasing::view;
    args[i + 1] = heads[i].rank() == 4 ? heads[i]
                  : only_adds_dim      ? view.operand(0)
                                       : rw("aten.select.int", {heads[i], 2, 0});
  }
  args[*node.op().param_index("enable_gqa")] = true;
  rw.replace(node, rw(node.op().name, {args.begin(), args.end()}));
}

}  // namespace detail

WEFT_INLINE Pass recompose_layers() {
  using namespace pattern;
  const Pattern mean = single_use(op("aten.mean.dim", {single_use("squares")})).as("mean");
  const Pattern factor = op("aten.rsqrt", {single_use(op("aten.add.Tensor", {mean, "eps"})).as("sum")});
  Pass made =
      rule_pass("recompose_layers", Stage::pre_grad, "spelled-out RMS norms and grouped attention become one call",
                {{factor, detail::recompose_rms_norm}, {op("aten.scaled_dot_product_attention"), detail::share_heads}});
  made.run = [run = std::move(made.run)](PassContext& pass) {
    return detail::is_for_eager(pass) ? run(pass) : Status();
  };
  made.may_not_pay = true;
  return made;
}

}  // namespace weft::inline v1::passes
