#pragma once

#include "weft/detail/support/text.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1 {

WEFT_INLINE Node Builder::node(std::string_view op_name, CallArgs args) {
  if (!ok()) return {};
  const OpDef* op = value_or_fail(graph_.context().op(op_name));
  const Node made = op ? value_or_fail(graph_.create(*op, std::move(args))) : Node();
  if (made) place(made);
  return made;
}

WEFT_INLINE Values Builder::call(std::string_view op_name, CallArgs args, std::size_t count) {
  const Node made = node(op_name, std::move(args));
  if (made && made.result_count() == count) return made.results();
  if (made) fail(invalid("{} has {} results, not {}", op_name, made.result_count(), count));
  return Values(count);
}

WEFT_INLINE Node Builder::unknown(const std::string& name, CallArgs args, const std::vector<Type>& results,
                                  const UnknownEffects& effects) {
  if (!ok()) return {};
  const Node made = value_or_fail(graph_.create_unknown(name, std::move(args), results, effects));
  if (made) place(made);
  return made;
}

WEFT_INLINE Value Builder::input(const std::string& name, Type type, Input input) {
  if (!ok()) return {};
  Result<Value> made = graph_.add_input(name, std::move(type), std::move(input));
  return value_or_fail(made ? made : made.error().at("input " + detail::quote(name)));
}

WEFT_INLINE Value Builder::parameter(const std::string& name, TensorMeta meta, Bytes data) {
  return input(name, std::move(meta), {InputKind::parameter, name, std::move(data), true});
}

WEFT_INLINE Value Builder::constant(const std::string& name, TensorMeta meta, Bytes data) {
  return input(name, std::move(meta), {InputKind::constant, name, std::move(data)});
}

WEFT_INLINE void Builder::output(Arg value) {
  if (!ok()) return;
  if (const Status added = graph_.add_output({std::move(value)}); !added) fail(added.error());
}

WEFT_INLINE Arg Builder::size(Value x, std::int64_t dim) {
  const bool literal = x.is_tensor() && x.size(dim).is_constant();
  return literal ? Arg(x.size(dim).constant()) : Arg((*this)("aten.sym_size.int", {x, dim}));
}

WEFT_INLINE Arg::List Builder::sizes(Value x) {
  Arg::List all;
  for (std::int64_t d = 0; x.is_tensor() && d < x.rank(); ++d) all.push_back(size(x, d));
  return all;
}

WEFT_INLINE Value Builder::flatten(Value x, std::int64_t first, std::int64_t last) {
  return (*this)("aten.flatten.using_ints", {x, first, last});
}

WEFT_INLINE Values Builder::split(Value x, const Arg::List& sizes, std::int64_t dim) {
  return call("aten.split_with_sizes", {x, sizes, dim}, sizes.size());
}

WEFT_INLINE void Builder::place(Node made) { graph_.insert(made); }

WEFT_INLINE void Builder::fail(Error error) {
  if (ok()) status_ = std::move(error);
}

}  // namespace weft::inline v1
