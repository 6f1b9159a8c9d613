// Converts the arguments that a caller gives, by position or by name, to the normal form that nodes store.
#pragma once

#include "weft/detail/ir/keywords.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/op.hpp"

namespace weft::inline v1::detail {

/// Returns one argument for each parameter of `op`, in order, with defaults filled in.
inline Result<std::vector<Arg>> bind(const OpDef& op, CallArgs given) {
  std::vector<Arg> args(op.params.size());
  std::vector<bool> bound(op.params.size());
  std::size_t position = 0;
  for (CallArg& arg : given) {
    const std::optional<std::size_t> index = arg.name.empty() ? position++ : op.param_index(arg.name);
    // A newer PyTorch may have added the parameter, so the call is not known to be wrong.
    if (!index) return unsupported("there is no parameter {}", quote(arg.name));
    if (*index >= args.size()) return invalid("too many arguments: it takes {}", args.size());
    if (bound[*index]) return invalid("{} is given twice", quote(op.params[*index].name));
    bound[*index] = true;
    args[*index] = std::move(arg.value);
  }
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (bound[i]) continue;
    if (!op.params[i].fallback) return invalid("the argument {} is missing", quote(op.params[i].name));
    args[i] = *op.params[i].fallback;
  }
  return args;
}

/// Returns whether `arg` suits a parameter of this kind. A number that is given for a float is converted to a float.
inline bool coerce(Param::Kind kind, Arg& arg) {
  const Value value = arg.value_or(Value());
  const bool tensor = value && value.is_tensor();
  const bool computed = value && !value.type().has_storage();
  switch (kind) {
    case Param::Kind::tensor:
    case Param::Kind::like: return tensor;
    case Param::Kind::operand: return tensor || computed || arg.number();
    case Param::Kind::scalar: return computed || arg.number();
    case Param::Kind::integer:
      return arg.get<std::int64_t>() || (computed && value.type().scalar()->kind == ScalarMeta::Kind::integer);
    case Param::Kind::real:
      if (arg.number()) arg = *arg.number();
      return arg.get<double>() != nullptr;
    case Param::Kind::boolean: return arg.get<bool>() != nullptr;
    case Param::Kind::string: return arg.get<std::string>() != nullptr;
    case Param::Kind::dtype: return arg.get<DType>() != nullptr;
    case Param::Kind::device: return arg.get<Device>() != nullptr;
    case Param::Kind::format: return arg.get<MemoryFormat>() != nullptr;
    case Param::Kind::layout: return false;
    case Param::Kind::subgraph: return arg.get<Subgraph>() && *arg.get<Subgraph>();
    case Param::Kind::any: break;
  }
  return true;
}

/// Checks `arg` against `param`, and repeats a single item where the parameter is a list of fixed length.
inline Status normalise(const Param& param, Arg& arg) {
  const auto suits = [&](Arg& item) { return (item.is_none() && param.optional) || coerce(param.kind, item); };
  if (arg.is_none() && param.optional) return {};
  if (param.broadcast_length > 0 && (!arg.get<Arg::List>() || arg.items().size() == 1)) {
    arg = Arg::List(param.broadcast_length, arg.get<Arg::List>() ? arg.items()[0] : arg);
  }
  if (param.list ? arg.get<Arg::List>() && std::ranges::all_of(*arg.get<Arg::List>(), suits) : suits(arg)) return {};
  // The call is not known to be wrong: PyTorch accepts more than weft models, such as complex scalars and sparse
  // layouts.
  return unsupported("{} must be {}{}", quote(param.name), param_kind_names[static_cast<std::size_t>(param.kind)],
                     param.list ? "[]" : "");
}

/// Returns the arguments of a call of `op` in the form that a node stores.
inline Result<std::vector<Arg>> bind_and_normalise(const OpDef& op, CallArgs given) {
  WEFT_ASSIGN(std::vector<Arg> args, detail::bind(op, std::move(given)));
  for (std::size_t i = 0; i < args.size(); ++i) WEFT_TRY(normalise(op.params[i], args[i]));
  return args;
}

}  // namespace weft::inline v1::detail
