// weft's grouped ops. A grouped op stands for several independent calls of an ATen op, which are called its members.
// The members' operands are read in place, so nothing is stacked:
//
//     result_i = activations[i](member_i)
//
// A call that has a `cat_dim` has the single result `cat(results, cat_dim)` instead. Inference, lowering and the
// kernels all get the members of a call from `member_calls`.
#pragma once

#include "weft/detail/ir/bind.hpp"
#include "weft/detail/ops/copies.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ops/fused.hpp"

namespace weft::inline v1::detail {

inline CallArgs activation_args(const fused::ActivationDef& activation, Value x) {
  return activation.variant.empty() ? CallArgs{x} : CallArgs{x, std::string(activation.variant)};
}

/// One of the calls that a grouped or foreach op stands for.
struct MemberCall {
  const OpDef* op = nullptr;
  /// One argument for each parameter of `op`.
  std::vector<Arg> args{};
  const fused::ActivationDef* activation = nullptr;
};

inline Result<std::vector<MemberCall>> pointwise_members(const Context& context, const Arg& name, const Arg& lists) {
  WEFT_ASSIGN(const OpDef* op, context.op(*name.get<std::string>()));
  if (op->family != OpFamily::pointwise || op->params.empty() || op->params[0].written)
    return invalid("{} is not a functional pointwise op", op->name);
  std::vector<MemberCall> members;
  for (const Arg& given : lists.items()) {
    WEFT_ASSIGN(std::vector<Arg> args, detail::bind(*op, {given.items().begin(), given.items().end()}));
    for (std::size_t i = 0; i < args.size(); ++i) WEFT_TRY(normalise(op->params[i], args[i]));
    members.push_back({op, std::move(args)});
  }
  return members;
}

/// Returns the members of a grouped linear or a grouped layer norm. The arguments of both ops begin with lists of
/// inputs, weights and biases.
inline Result<std::vector<MemberCall>> affine_members(const Context& context, const OpDef& grouped,
                                                      const std::vector<Arg>& args) {
  const bool is_norm = grouped.name == fused::grouped_layer_norm;
  WEFT_ASSIGN(const OpDef* op, context.op(is_norm ? "aten.layer_norm" : "aten.linear"));
  const Arg::List &x = args[0].items(), &w = args[1].items(), &b = args[2].items();
  if (w.size() != x.size() || b.size() != x.size()) return invalid("the lists differ in length");
  std::vector<MemberCall> members(x.size(), {op});
  for (std::size_t i = 0; i < x.size(); ++i) {
    members[i].args = is_norm ? Arg::List{x[i], args[3], w[i], b[i], args[4], true} : Arg::List{x[i], w[i], b[i]};
  }
  return members;
}

inline Result<std::vector<MemberCall>> member_calls(const Context& context, const OpDef& grouped,
                                                    const std::vector<Arg>& args) {
  WEFT_ASSIGN(std::vector<MemberCall> members, grouped.name == fused::grouped_pointwise
                                                   ? pointwise_members(context, args[0], args[1])
                                                   : affine_members(context, grouped, args));
  const std::optional<std::size_t> index = grouped.param_index("activations");
  if (!index || args[*index].items().empty()) return members;
  const Arg::List& names = args[*index].items();
  if (names.size() != members.size()) return invalid("there must be one activation for each member, or none at all");
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].is_none() || names[i] == Arg(std::string("none"))) continue;
    const std::string& name = *names[i].get<std::string>();
    const auto* found = std::ranges::find(fused::activations, name, &fused::ActivationDef::name);
    if (found == fused::activations.end()) return invalid("there is no activation {}", quote(name));
    members[i].activation = found;
  }
  return members;
}

inline Result<TensorMeta> member_meta(MemberCall& member, TypeOf type_of) {
  WEFT_ASSIGN(const Inferred inferred, infer(*member.op, member.args, type_of));
  const bool is_plain = inferred.results.size() == 1 && inferred.results[0].aliasing == Aliasing::fresh;
  const TensorMeta* meta = is_plain && !inferred.ordered ? inferred.results[0].type.tensor() : nullptr;
  if (!meta) return invalid("{} must compute one new tensor and have no effects", member.op->name);
  if (member.activation && !is_floating(meta->dtype)) return invalid("an activation needs a floating result");
  return *meta;
}

inline Status infer_grouped(const Context& context, Call& call) {
  WEFT_ASSIGN(std::vector<MemberCall> members, member_calls(context, call.op(), call.args()));
  std::vector<TensorMeta> results;
  for (MemberCall& member : members) {
    WEFT_ASSIGN(results.emplace_back(), member_meta(member, [&](Value v) -> const Type& { return call.type(v); }));
  }
  if (!call.has("cat_dim")) {
    for (TensorMeta& result : results) WEFT_TRY(call.result(std::move(result)));
    return {};
  }
  if (results.empty()) return invalid("there is nothing to join");
  std::vector<const TensorMeta*> parts;
  for (const TensorMeta& result : results) {
    if (result.dtype != results[0].dtype || result.rank() != results[0].rank() || result.rank() == 0)
      return invalid("{} cannot be joined with {}", to_string(result), to_string(results[0]));
    parts.push_back(&result);
  }
  WEFT_ASSIGN(const std::int64_t dim, call.dim("cat_dim", results[0].rank()));
  WEFT_ASSIGN(const TensorMeta joined, concatenated(call, parts, dim));
  call.set_layout_use(LayoutUse::none);
  return call.result(contiguous_tensor(joined.dtype, joined.sizes, joined.device));
}

inline Values lower_grouped(Builder& b, Node node) {
  const Result<std::vector<MemberCall>> members = member_calls(node.context(), node.op(), node.args());
  Values results;
  for (const auto& [op, args, activation] : *members) {  // `member_calls` succeeded during inference.
    const Value result = b(op->name, {args.begin(), args.end()});
    results.push_back(activation ? b(activation->op, activation_args(*activation, result)) : result);
  }
  const Arg dim = node.arg("cat_dim");
  return dim.is_none() ? results : Values{b("aten.cat", {results, dim})};
}

inline bool has_discontinuous_members(Node node) {
  const OpDef* member = node.context().find_op(node.arg("op").value_or(std::string()));
  return member && member->is_discontinuous;
}

inline void add_grouped_ops(OpTable& table, const Context& context) {
  const auto add = [&](std::string_view name, const std::string& params, OpFamily family, LayoutUse layout_use) {
    table.add(fmt::format("{}({})", name, params), {.infer = [&context](Call& c) { return infer_grouped(context, c); },
                                                    .family = family,
                                                    .layout_use = layout_use,
                                                    .returns_list = true,
                                                    .lower = lower_grouped,
                                                    .is_discontinuous = has_discontinuous_members,
                                                    .role = OpRole::grouped});
  };
  const std::string linear = "Tensor[] inputs, Tensor[] weights, Tensor?[] biases";
  const std::string norm = "Tensor[] inputs, Tensor?[] weights, Tensor?[] biases, int[] normalized_shape, float eps";
  const std::string epilogue = ", str?[] activations=[], int? cat_dim=None";
  add(fused::grouped_linear, linear, OpFamily::gemm, LayoutUse::none);
  add(fused::grouped_linear_with_epilogue, linear + epilogue, OpFamily::gemm, LayoutUse::none);
  add(fused::grouped_layer_norm, norm + epilogue, OpFamily::reduction, LayoutUse::none);
  add(fused::grouped_pointwise, "str op, Any[] arguments" + epilogue, OpFamily::other, LayoutUse::inferred);
}

}  // namespace weft::inline v1::detail
