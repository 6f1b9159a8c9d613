#include "verify/copier.hpp"

#include "exec/dispatch/dispatch.hpp"
#include "exec/plan/decomposed_call.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/ir/solve.hpp"
#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns a dense layout that keeps the order of the dimensions in memory, so that any view that was possible of the
/// old layout is possible of the new layout.
Layout compact_layout(const TensorMeta& meta) {
  Dims order(meta.sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(estimated(meta.layout->strides[d]), -d); });
  return dense_layout(meta.sizes, order);
}

}  // namespace

bool can_run(Node node) {
  const OpDef& op = node.op();
  if (!op.is_known() || !is_runnable(node, has_kernel)) return false;
  const bool only_moves = op.family == OpFamily::copy || op.family == OpFamily::view || op.family == OpFamily::scalar;
  const auto is_plain = [&](Value value) {
    return value.is_tensor() ? only_moves || is_computable(value.dtype()) : !value.type().has_storage();
  };
  if (!std::ranges::all_of(node.operands(), is_plain) || !std::ranges::all_of(node.results(), is_plain)) return false;
  if (op.family != OpFamily::region) return true;
  if (node.is("higher_order.wrap_with_autocast") && node.arg("enabled") == Arg(true)) return false;
  return std::ranges::all_of(node.args(), [](const Arg& arg) {
    return !arg.get<Subgraph>() || std::ranges::all_of((*arg.get<Subgraph>())->nodes(), can_run);
  });
}

Arg Copier::operator[](Arg arg) const {
  arg.for_each_leaf([&](Arg& leaf) {
    if (!leaf.get<Value>()) return;
    const auto found = copies_.find(leaf.get<Value>()->id().index);
    leaf = found == copies_.end() ? Arg() : found->second;
  });
  return arg;
}

Value Copier::size_input(const Symbol& symbol) {
  Value& found = size_inputs_[&symbol];
  if (!found)
    found = input("size_" + symbol.name, contiguous_tensor(DType::u8, {*graph().symbols()->find(symbol.name)}));
  bound_.insert(&symbol);
  return found;
}

void Copier::bind_symbols(const TensorMeta& meta) {
  for (const Size size : meta.sizes) {
    if (const Size usual = typical(size); usual.is_constant()) {
      if (const std::optional<Solution> solution = solve(size, usual.constant())) bound_.insert(solution->symbol);
    }
    size.evaluate([&](const Symbol& symbol) {
      if (!bound_.contains(&symbol)) size_input(symbol);
      return Size(1);
    });
  }
}

void Copier::copy_input(Value source) {
  if (!source.is_tensor()) return bind(source, stand_in(source));
  bind_symbols(source.meta());
  bind(source, input(natural_name(source), source.type(), *source.input()));
}

Arg Copier::stand_in(Value value, bool compact) {
  if (value.is_tensor()) {
    TensorMeta meta = value.meta();
    if (compact && meta.layout) meta.layout = compact_layout(meta);
    bind_symbols(meta);
    return input(natural_name(value), std::move(meta));
  }
  const auto& [kind, known, origin] = *value.type().scalar();
  if (kind == ScalarMeta::Kind::object) return {};
  if (kind == ScalarMeta::Kind::floating) return 0.75;
  if (kind == ScalarMeta::Kind::boolean) return known != 0;
  if (known.symbol()) return size(size_input(*known.symbol()), 0);
  return known.is_constant() ? known.constant() : 1;
}

void Copier::copy_node(Node source) {
  if (!ok()) return;
  const OpDef& op = source.op();
  const std::vector<Arg> given = source.args();
  CallArgs args;
  for (std::size_t i = 0; i < given.size(); ++i) args.emplace_back(op.params[i].name, (*this)[given[i]]);
  std::vector<Type> types;
  for (const Value result : source.results()) types.push_back(result.type());

  // A file may record result strides that inference cannot derive. The recorded types are kept only if the operands
  // still have their original types.
  const auto is_as_before = [&](Value operand) {
    const Value copy = (*this)[operand].value_or(Value());
    return copy ? copy.type() == operand.type() : op.family != OpFamily::scalar;
  };
  const bool keeps_types = std::ranges::all_of(source.operands(), is_as_before);
  const auto shares = [](Value result) { return result.aliasing() != Aliasing::fresh; };
  const UnknownEffects effects{source.effects().writes, std::ranges::any_of(source.results(), shares),
                               source.effects().ordered};
  const Result<Node> made = op.is_known() ? mutable_graph().create(op, std::move(args), keeps_types ? &types : nullptr)
                                          : mutable_graph().create_unknown(op.name, std::move(args), types, effects);
  if (!made) return fail(made.error());
  const Values results = made->results();
  if (results.size() != types.size())
    return fail(invalid("the copy of a {} has a different number of results", op.name));
  place(*made);
  mutable_graph().set_location(*made, source.location());
  for (std::size_t i = 0; i < results.size(); ++i) {
    mutable_graph().set_name(results[i], source.result(i).name());
    bind(source.result(i), results[i]);
  }
}

void Copier::copy_output(Output output) {
  if (!ok()) return;
  output.value = (*this)[output.value];
  output.target = (*this)[output.target].value_or(Value());
  if (const Status added = mutable_graph().add_output(std::move(output)); !added) fail(added.error());
}

}  // namespace weft::inline v1::detail
