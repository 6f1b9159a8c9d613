// An `OpDef` says all that there is to know of an op. Its parameters are written as a schema:
//
//     aten.add_.Tensor(Tensor! self, Operand other, Scalar alpha=1)
//
// `?` allows none, `!` marks an operand that is written, `[]` is a list, and `[2]` also takes one item for both.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/detail/support/scanner.hpp"
#include "weft/ir/arg.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

class Builder;
class Call;

struct Param {
  enum class Kind {
    tensor,    ///< `Tensor`
    like,      ///< `Like`: a tensor of which only metadata is read.
    operand,   ///< `Operand`: a tensor or a number.
    scalar,    ///< `Scalar`: a number, literal or computed.
    integer,   ///< `int`, literal or computed.
    real,      ///< `float`
    boolean,   ///< `bool`
    string,    ///< `str`
    dtype,     ///< `DType`
    device,    ///< `Device`
    format,    ///< `MemoryFormat`
    layout,    ///< `Layout`: always none, which means strided.
    subgraph,  ///< `Graph`
    any,       ///< `Any`
  };

  /// Empty for a parameter of an unknown op that is given by position.
  std::string name{};
  Kind kind = Kind::any;
  bool optional = false;
  bool written = false;
  bool list = false;
  /// The length to which a single item is repeated, if not 0.
  std::size_t broadcast_length = 0;
  std::optional<Arg> fallback{};
};

/// The family of an op, for passes and cost models that treat a family alike.
enum class OpFamily { other, pointwise, view, copy, gemm, reduction, window, factory, scalar, region };

struct OpDef {
  /// ATen's name and overload, without `.default`: "aten.linear", "aten.add.Tensor".
  std::string name{};
  std::vector<Param> params{};

  /// States the results, their aliasing, and effects that depend on the arguments. Only an unknown op has none.
  std::function<Status(Call&)> infer{};

  OpFamily family = OpFamily::other;
  /// The least that a call has; inference may state more.
  LayoutUse layout_use = LayoutUse::inferred;
  /// See `Effects::ordered`.
  bool ordered = false;
  /// The results are one list rather than a tuple.
  bool returns_list = false;
  /// Gradients flow from the results to the operands.
  bool differentiable = true;
  /// The subgraphs mean what they would mean outside, so passes may rewrite them.
  bool rewritable_subgraphs = false;

  /// The op that takes the same arguments and leaves this one's results, in order, in the operands that it writes, and
  /// the reverse.
  std::string in_place_twin{};
  std::string functional_twin{};
  /// For a view, the op that returns the base with the view's elements replaced, and the reverse.
  std::string scatter_twin{};
  std::string view_twin{};

  /// For an op that PyTorch lacks: builds a node's results from ATen ops.
  std::function<Values(Builder&, Node)> lower{};

  /// The result has the first operand's elements in the same row-major order, in whatever shape.
  bool reshapes = false;
  /// For a call that writes copies of some operands and returns those: the list parameter that says which. Without an
  /// item, inference must state that the call writes the operand itself, and that the same result is a view of it.
  std::string clone_list{};
  /// No node moves across it, and no rewrite spans it.
  bool barrier = false;
  /// Whether a call's result jumps where a floating operand passes some value, as that of `floor` does, so that one
  /// rounding of the operand can change it by any amount. Null means only if it makes integers or flags of floats.
  std::function<bool(Node)> is_discontinuous{};
  /// A result may have the conjugate or negative bit, or be a zero tensor, which a copy of it would not.
  bool lazy_results = false;
  /// Whether a call on floats has one possible result, on every device and in every version: it only moves or selects
  /// elements, or rounds once. Null means no.
  std::function<bool(Node)> is_exact{};

  bool is_known() const { return static_cast<bool>(infer); }

  std::optional<std::size_t> param_index(std::string_view param_name) const {
    for (std::size_t i = 0; i < params.size(); ++i) {
      if (params[i].name == param_name) return i;
    }
    return std::nullopt;
  }
};

/// What is declared of an op that has no `OpDef`. The defaults are the worst case.
struct UnknownEffects {
  bool writes = true;   ///< It may write any operand.
  bool aliases = true;  ///< Its results may share storage with operands and with each other.
  bool ordered = true;  ///< See `Effects::ordered`.
  /// Without `writes`, the arguments whose elements it writes all the same. Their sizes and strides stay.
  std::vector<std::string> written{};

  bool operator==(const UnknownEffects&) const = default;
};

namespace detail {

/// The traits of ops that weft only carries, by their names without an overload.
struct CarriedOps {
  static constexpr std::string_view registry_name = "weft.carried_ops";

  std::set<std::string, std::less<>> addressing, discontinuous, lazy;

  void add_traits(OpDef& op) const {
    const std::string_view name = std::string_view(op.name).substr(0, op.name.find('.', op.name.find('.') + 1));
    if (addressing.contains(name)) op.layout_use = LayoutUse::addresses;
    if (discontinuous.contains(name)) op.is_discontinuous = [](const Node&) { return true; };
    op.lazy_results = lazy.contains(name);
  }
};

inline constexpr std::array<std::string_view, 14> param_kind_names = {
    "Tensor", "Like",  "Operand", "Scalar",       "int",    "float", "bool",
    "str",    "DType", "Device",  "MemoryFormat", "Layout", "Graph", "Any"};

/// An integer, or a float if it has a point or an exponent or is inf or nan.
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

/// Fills in the name and the parameters.
inline Status parse_schema(std::string_view schema, OpDef& op) {
  Scanner in(schema);
  op.name = in.name();
  op.params.clear();
  in.expect("(");
  in.list(")", [&] { op.params.push_back(parse_param(in)); });
  if (!in.at_end()) in.fail_expecting("the end");
  return in.ok() ? Status() : in.status().error().at("schema " + quote(schema));
}

}  // namespace detail
}  // namespace weft::inline v1
