// ATen's `_foreach_` ops. A foreach op stands for several calls of a pointwise op, which are called its members. Member
// i takes item i of every list argument. The in-place twins return nothing.
#pragma once

#include "weft/detail/ops/grouped.hpp"

namespace weft::inline v1::detail {

inline constexpr std::string_view foreach_prefix = "aten._foreach_";

struct ForeachOp {
  std::string params;  ///< The parameters that follow `Tensor[] self`.
  std::string member;  ///< The name of the op that each member calls.
};

/// Returns the table of foreach ops, keyed by the name of the functional op.
inline const std::map<std::string, ForeachOp, std::less<>>& foreach_ops() {
  static const auto table = [] {
    std::map<std::string, ForeachOp, std::less<>> all;
    const auto add = [&](const std::string& name, const std::string& params, const std::string& member) {
      all[std::string(foreach_prefix) + name] = {params, "aten." + member};
    };
    const auto add_scalar_forms = [&](const std::string& name, const std::string& member) {
      add(name + ".Scalar", ", Scalar scalar", member);
      add(name + ".ScalarList", ", Scalar[] scalars", member);
    };
    for (const char* name :
         {"abs",     "acos", "asin",   "atan", "ceil",  "cos",   "cosh", "erf",   "erfc",       "exp",   "expm1",
          "floor",   "frac", "lgamma", "log",  "log10", "log1p", "log2", "neg",   "reciprocal", "round", "rsqrt",
          "sigmoid", "sign", "sin",    "sinh", "sqrt",  "tan",   "tanh", "trunc", "zero"}) {
      add(name, "", name);
    }
    for (const std::string name : {"add", "sub", "mul", "div"}) {
      const char* alpha = name == "add" || name == "sub" ? ", Scalar alpha=1" : "";
      add_scalar_forms(name, name + ".Scalar");
      add(name + ".List", fmt::format(", Tensor[] other{}", alpha), name + ".Tensor");
      if (name != "sub") add(name + ".Tensor", fmt::format(", Tensor other{}", alpha), name + ".Tensor");
    }
    for (const auto& [bound, extreme] : {std::pair{"clamp_min", "maximum"}, {"clamp_max", "minimum"}}) {
      for (const std::string name : {bound, extreme}) {
        add_scalar_forms(name, bound);
        add(name + ".List", ", Tensor[] other", extreme);
      }
    }
    for (const std::string name : {"addcmul", "addcdiv"}) {
      add(name + ".Scalar", ", Tensor[] tensor1, Tensor[] tensor2, Scalar value=1", name);
      add(name + ".ScalarList", ", Tensor[] tensor1, Tensor[] tensor2, Scalar[] scalars", name);
    }
    add("lerp.Scalar", ", Tensor[] tensors1, Scalar weight", "lerp.Scalar");
    add("lerp.ScalarList", ", Tensor[] tensors1, Scalar[] weight", "lerp.Scalar");
    add("lerp.List", ", Tensor[] tensors1, Tensor[] weights", "lerp.Tensor");
    add("pow.Scalar", ", Scalar exponent", "pow.Tensor_Scalar");
    add("pow.ScalarList", ", Scalar[] exponent", "pow.Tensor_Scalar");
    add("pow.List", ", Tensor[] exponent", "pow.Tensor_Tensor");
    add("copy", ", Tensor[] src, bool non_blocking=False", "copy");
    return all;
  }();
  return table;
}

/// Returns the table's entry for a foreach op or its in-place twin, or null for any other op.
inline const ForeachOp* foreach_op(const OpDef& op) {
  const auto found = foreach_ops().find(op.functional_twin.empty() ? op.name : op.functional_twin);
  return found == foreach_ops().end() ? nullptr : &found->second;
}

/// Returns the members of a call of the foreach op `op`. If `op` works in place, so do the members, provided that their
/// op has an in-place twin.
inline Result<std::vector<MemberCall>> foreach_members(const Context& context, const OpDef& op,
                                                       const std::vector<Arg>& args) {
  WEFT_ASSIGN(const OpDef* member, context.op(foreach_op(op)->member));
  if (const OpDef* twin = context.find_op(member->in_place_twin); twin && op.params[0].written) member = twin;
  const std::size_t count = args[0].items().size();
  std::vector<MemberCall> members(count, {member});
  for (std::size_t i = 0; i < count; ++i) {
    CallArgs own;
    for (std::size_t p = 0; p < args.size(); ++p) {
      if (op.params[p].list && args[p].items().size() != count) return invalid("the lists differ in length");
      own.emplace_back(op.params[p].list ? args[p].items()[i] : args[p]);
    }
    WEFT_ASSIGN(members[i].args, detail::bind(*member, std::move(own)));
  }
  return members;
}

inline Status infer_foreach(const Context& context, Call& call) {
  WEFT_ASSIGN(std::vector<MemberCall> members, foreach_members(context, call.op(), call.args()));
  for (MemberCall& member : members) {
    WEFT_ASSIGN(Inferred inferred,
                infer(*member.op, member.args, [&](Value v) -> const Type& { return call.type(v); }));
    TensorMeta result = *inferred.results[0].type.tensor();
    const TensorMeta& self = *call.meta(member.args[0]);
    if (call.op().params[0].written) {
      if (sizes_conflict(result.sizes, self.sizes))
        return invalid("the result {} cannot be written to self", to_string(result.sizes));
      continue;
    }
    // PyTorch's tracing assumes that each result has the dtype, shape and strides of its member's first operand.
    if (result.dtype != self.dtype || result.sizes != self.sizes)
      return unsupported("a result differs from self in dtype or shape");
    if (!same_strides(result, self)) result.layout.reset();
    WEFT_TRY(call.exact_result(std::move(result)));
  }
  return {};
}

/// Adds the foreach ops. The ops that their members call must already be in `context`.
inline void add_foreach_ops(OpTable& table, const Context& context) {
  const auto infer = [&context](Call& call) { return infer_foreach(context, call); };
  for (const auto& [name, row] : foreach_ops()) {
    const std::string twin = in_place_name(name);
    const OpDef* member = context.find_op(row.member);
    OpDef op{.infer = infer, .is_discontinuous = member ? member->is_discontinuous : nullptr, .role = OpRole::foreach};
    OpDef in_place = op;
    op.returns_list = true;
    op.in_place_twin = twin;
    in_place.functional_twin = name;
    table.add(fmt::format("{}(Tensor[] self{})", name, row.params), std::move(op));
    table.add(fmt::format("{}(Tensor![] self{})", twin, row.params), std::move(in_place));
  }
}

}  // namespace weft::inline v1::detail
