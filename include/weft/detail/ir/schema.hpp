// Parses and checks op schemas, such as `aten.add.Tensor(Tensor self, Operand other, Scalar alpha=1)`. ir/op.hpp
// describes the syntax.
#pragma once

#include "weft/detail/ir/keywords.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/ir/op.hpp"

namespace weft::inline v1::detail {

/// A hook through which the standard ops give traits to unknown ops that they recognise by name. See
/// detail/ops/carried.hpp.
struct CarriedOps {
  static constexpr std::string_view registry_name = "weft.carried_ops";

  std::function<void(OpDef& op, bool has_scalar_operand)> add_traits;
};

/// Reads a number. The number is a float if it has a point or an exponent or is inf or nan, and otherwise an integer.
inline Arg parse_number(Scanner& in) {
  const std::size_t start = in.position();
  in.eat("-");
  const bool whole = std::ranges::all_of(in.word(), is_digit);
  in.rewind(start);
  return whole ? Arg(in.number()) : Arg(in.number<double>());
}

inline Arg parse_default(Scanner& in) {
  if (in.eat("None")) return {};
  if (in.eat("True")) return true;
  if (in.eat("False")) return false;
  if (in.eat("contiguous")) return MemoryFormat::contiguous;
  if (in.peek() == '\'') return in.string('\'');
  if (!in.eat("[")) return parse_number(in);
  Arg::List items;
  in.list("]", [&] { items.push_back(parse_number(in)); });
  return items;
}

inline Param parse_param(Scanner& in) {
  const std::string_view kind = in.word();
  const auto* found = std::ranges::find(param_kind_names, kind);
  if (found == param_kind_names.end()) in.fail(invalid("unknown parameter type {}", quote(kind)));
  Param param{.kind = static_cast<Param::Kind>(found - param_kind_names.begin())};
  param.written = in.eat("!");
  param.optional = in.eat("?");
  param.list = in.eat("[");
  if (param.list) in.list("]", [&] { param.broadcast_length = in.number<std::uint8_t>(); });
  param.optional = in.eat("?") || param.optional;
  param.name = in.name();
  if (in.eat("=")) param.fallback = parse_default(in);
  if (param.fallback && param.broadcast_length > 0 && param.fallback->number()) {
    param.fallback = Arg(Arg::List(param.broadcast_length, *param.fallback));
  }
  return param;
}

/// Checks that `op` has the parameters that the analyses read from an op with its role, and that the role is not
/// reserved.
inline Status check_role(const OpDef& op) {
  using enum OpRole;
  constexpr std::pair<OpRole, std::string_view> required[] = {{copy, "src"},
                                                              {cast_like, "other"},
                                                              {bit_cast, "dtype"},
                                                              {expand, "size"},
                                                              {select, "dim index"},
                                                              {slice, "dim start"},
                                                              {split, "dim"},
                                                              {unbind, "dim"},
                                                              {cat, "tensors dim"},
                                                              {stack, "tensors dim"},
                                                              {size_query, "dim"},
                                                              {convolution, "weight bias groups"},
                                                              {transposed_convolution, "weight bias groups"},
                                                              {batch_norm, "weight bias eps"},
                                                              {layer_norm, "input normalized_shape weight bias eps"}};
  for (const auto& [role, names] : required) {
    for (Scanner in(role == op.role ? names : ""); !in.at_end();) {
      if (const std::string_view name = in.word(); !op.param_index(name))
        return invalid("{}: an op with this role needs a parameter named {}", op.name, quote(name));
    }
  }
  const bool is_reserved = (op.role == grouped && !op.name.starts_with("weft.grouped_")) ||
                           (op.role == foreach && !op.name.starts_with("aten._foreach_"));
  if (is_reserved) return invalid("{}: its role is reserved for weft's own ops", op.name);
  const Param::Kind first = op.params.empty() ? Param::Kind::any : op.params[0].kind;
  const bool starts_with_tensor = first == Param::Kind::tensor || first == Param::Kind::like;
  return starts_with_tensor || op.role == none || op.role == grouped
             ? Status()
             : invalid("{}: an op with a role takes its tensor as the first parameter", op.name);
}

/// Sets the name and the parameters of `op` from `schema`.
inline Status parse_schema(std::string_view schema, OpDef& op) {
  Scanner in(schema);
  op.name = in.name();
  op.params.clear();
  in.expect("(");
  in.list(")", [&] { op.params.push_back(parse_param(in)); });
  if (!in.at_end()) in.fail_expecting("the end");
  return in.ok() ? Status() : in.status().error().at("schema " + quote(schema));
}

}  // namespace weft::inline v1::detail
