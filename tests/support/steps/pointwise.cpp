// The steps of pointwise ops, gates and casts.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

bool is_among(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Moves the main operand into the op's domain, since results that are all NaN would prove nothing. At a pole, the
/// sign of a zero and the grouping of infinities would show, and the contract promises neither.
Value in_domain(Member& m) {
  const std::string name = m.op.short_name();
  if (name == "acosh") return m.b.add(m.b("aten.sigmoid", {m.x}), 1);
  const bool is_partial =
      is_among(name, {"acos", "asin", "atanh", "log", "log10", "log1p", "log2", "pow", "reciprocal", "rsqrt", "sqrt"});
  return is_partial ? m.b("aten.sigmoid", {m.x}) : m.x;
}

Arg pointwise_number(Member& m, const std::string& param) {
  if (m.op.short_name().starts_with("bitwise")) return m.dtype() == DType::boolean ? Arg(true) : Arg(3);
  if (!is_floating(m.dtype())) return 2;
  if (param.starts_with("min")) return -0.25;
  return param.starts_with("max") || m.flag() ? Arg(0.5) : Arg(2);
}

Value pointwise_operand(Member& m, bool mixes_dtypes) {
  const DType dtype =
      mixes_dtypes && m.dice.percent(20) ? m.dice.pick({DType::f32, DType::f64, DType::i32}) : m.dtype();
  const auto use = m.flag() && is_floating(dtype) ? OperandNeed::Use::weight : OperandNeed::Use::data;
  const Sizes sizes = m.dice.percent(10) ? followed_by({2}, m.x.sizes()) : narrower(m, m.x.sizes());
  return m.operand({use, dtype, sizes});
}

/// Reads the op's schema, so that every pointwise op is drawn without being listed.
CallArgs pointwise_arguments(Member& m, bool mixes_dtypes) {
  CallArgs args;
  bool has_x = false;
  for (const Param& param : m.op.params) {
    const bool is_tensor = param.kind == Param::Kind::tensor;
    if (param.name == "condition") {
      args.emplace_back(param.name, m.mask(narrower(m, m.x.sizes())));
    } else if (is_tensor || (param.kind == Param::Kind::operand && (!has_x || m.dice.percent(80)))) {
      args.emplace_back(param.name, std::exchange(has_x, true) ? pointwise_operand(m, mixes_dtypes) : in_domain(m));
    } else if (param.name == "rounding_mode") {
      args.emplace_back(param.name, m.dice.pick<Arg>({"floor", "trunc", Arg()}));
    } else if (param.name == "approximate") {
      args.emplace_back(param.name, m.dice.pick({"none", "tanh"}));
    } else if (!param.fallback || m.dice.percent(param.optional ? 80 : 40)) {
      args.emplace_back(param.name, pointwise_number(m, param.name));
    }
  }
  return args;
}

}  // namespace

void add_pointwise(Table& table) {
  table.begin_family("pointwise");
  for (const std::string_view name : context().op_names()) {
    const OpDef& op = *context().find_op(name);
    if (op.name != name || !name.starts_with("aten.") || op.family != OpFamily::pointwise || op.ordered) continue;
    if (std::ranges::any_of(op.params, &Param::written)) continue;
    const std::string base = op.short_name();
    const bool takes_any = base.starts_with("logical") || is_among(base, {"add", "mul", "maximum", "minimum", "where",
                                                                          "eq", "ne", "lt", "le", "gt", "ge"});
    const auto elements = base.starts_with("bitwise") ? Form::Elements::integers : Form::Elements::floats;
    table.add(name.substr(5), {any, 0, 4, takes_any ? any_dtype : elements},
              [=](Member& m) { return pointwise_arguments(m, takes_any); });
  }

  table.begin_family("arithmetic");
  table.add(
      "add.Tensor sub.Tensor mul.Tensor", any_floats,
      [](Member& m) { return CallArgs{pointwise_operand(m, true), m.x}; }, variant("from the left"));
  table.add("relu tanh sigmoid", features, only_x, variant("as an activation"));

  table.begin_family("gates");
  table.add("log_sigmoid", any_floats, only_x);
  table.add("masked_fill.Scalar", any_tensor,
            [](Member& m) { return CallArgs{m.x, m.mask(narrower(m, m.x.sizes())), 1}; });
  table.add("masked_fill.Tensor", any_floats, [](Member& m) {
    return CallArgs{m.x, m.mask(narrower(m, m.x.sizes())),
                    m.operand({.dtype = m.dtype(), .is_shared = m.dice.percent(80)})};
  });
  table.add("glu", features, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{extent(m, dim) % 2 == 0 ? m.x : m.b.cat({m.x, m.data(m.x.sizes())}, dim), dim};
  });
  table.add("prelu", full_floats,
            [](Member& m) { return CallArgs{m.x, m.weight({m.x.rank() > 1 && m.flag() ? m.x.size(1) : 1})}; });

  table.begin_family("casts");
  // A float is not cast to an integer that may be unable to hold it, where the result would be undefined.
  const auto other_dtype = [](Member& m) {
    if (m.dice.percent(15) && m.dtype() != DType::boolean) return DType::boolean;
    if (!is_floating(m.dtype()) && m.dtype() != DType::i32 && m.flag()) return DType::i32;
    return m.dtype() == DType::f64 ? DType::f32 : DType::f64;
  };
  table.add("to.dtype to.dtype_layout to.device _to_copy prims.convert_element_type", any_tensor, [=](Member& m) {
    CallArgs args{m.x, {"dtype", other_dtype(m)}};
    if (m.op.name == "aten.to.device") args.emplace_back("device", Device{});
    return args;
  });
  table.add("type_as", any_tensor,
            [=](Member& m) { return CallArgs{m.x, m.operand({OperandNeed::Use::data, other_dtype(m), {2}})}; });
}

}  // namespace weft::test::step_table
