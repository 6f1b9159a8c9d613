// The members of `Value` and `Node`, which read the arrays of their graph. ir/handles.hpp declares the members, but the
// definitions need `Graph`, so they are included with graph_impl.hpp.
#pragma once

#include "weft/detail/ir/graph_arrays.hpp"

namespace weft::inline v1 {
namespace detail {

// Passes read types and nodes all the time. Initialising a local static there would keep the reads from being inlined.

[[gnu::noinline]] inline const Type& type_of_null() {
  static const Type type = TensorMeta{};
  return type;
}

[[gnu::noinline]] inline const NodeData& data_of_null_node() {
  static const OpDef no_op;
  static const NodeData data{.op = &no_op};
  return data;
}

}  // namespace detail

WEFT_INLINE const Type& Value::type() const {
  return graph_ ? graph_->types[(*graph_)[id_].type] : detail::type_of_null();
}

WEFT_INLINE const TensorMeta& Value::meta() const {
  const TensorMeta* own = type().tensor();
  return *(own ? own : detail::type_of_null().tensor());
}

WEFT_INLINE const detail::ValueData& Value::data() const {
  static const detail::ValueData of_null;
  return graph_ ? (*graph_)[id_] : of_null;
}

WEFT_INLINE const std::string& Value::name() const {
  static const std::string of_null;
  return graph_ ? graph_->names[data().name] : of_null;
}
WEFT_INLINE std::uint64_t Value::tag() const { return data().tag; }
WEFT_INLINE Node Value::producer() const { return {graph_, data().producer}; }
WEFT_INLINE Aliasing Value::aliasing() const { return data().aliasing; }
WEFT_INLINE std::size_t Value::use_count() const { return data().use_count; }
WEFT_INLINE std::size_t Value::data_use_count() const { return data().data_use_count; }

WEFT_INLINE const Input* Value::input() const {
  return !graph_ || producer() ? nullptr : &graph_->inputs[data().index].input;
}

WEFT_INLINE bool Value::is_defined() const {
  return producer() ? producer().is_placed() : graph_ && graph_->inputs[data().index].value;
}

WEFT_INLINE Value Value::base() const {
  const bool has_base = aliasing() == Aliasing::view || aliasing() == Aliasing::maybe_view;
  return has_base ? producer().operand((*graph_)[id_].index) : Value();
}

WEFT_INLINE void Value::visit_uses(FunctionRef<void(const Use&)> visit) const {
  for (detail::UseId id = data().first_use; id; id = (*graph_)[id].next) {
    const detail::UseData& use = (*graph_)[id];
    visit(Use{{graph_, use.user}, use.index, use.access});
  }
}

WEFT_INLINE std::vector<Use> Value::uses() const {
  std::vector<Use> all;
  all.reserve(use_count());
  for_each_use([&](const Use& use) { all.push_back(use); });
  return all;
}

WEFT_INLINE const detail::NodeData& Node::data() const { return graph_ ? (*graph_)[id_] : detail::data_of_null_node(); }
WEFT_INLINE const Context& Node::context() const {
  static const Context of_null;
  return graph_ ? *graph_->context : of_null;
}
WEFT_INLINE const OpDef& Node::op() const { return *data().op; }
WEFT_INLINE bool Node::is(std::string_view op_name) const { return op().is_known() && op().name == op_name; }
WEFT_INLINE bool Node::has_role(OpRole role) const { return op().role == role; }
WEFT_INLINE Effects Node::effects() const { return data().effects; }
WEFT_INLINE LayoutUse Node::layout_use() const { return data().layout_use; }
WEFT_INLINE const Location& Node::location() const {
  static const Location of_null;
  return graph_ ? graph_->locations[data().location].content : of_null;
}
WEFT_INLINE const Metadata& Node::metadata() const {
  static const Metadata of_null;
  return graph_ ? graph_->node_metadata[data().metadata].content : of_null;
}
WEFT_INLINE std::uint64_t Node::tag() const { return data().tag; }
WEFT_INLINE bool Node::is_placed() const { return data().label != 0; }
WEFT_INLINE Node Node::next() const { return {graph_, data().next}; }
WEFT_INLINE Node Node::previous() const { return {graph_, data().previous}; }
WEFT_INLINE bool Node::is_before(Node other) const { return data().label < other.data().label; }
WEFT_INLINE std::size_t Node::operand_count() const { return data().operand_count; }
WEFT_INLINE std::size_t Node::result_count() const { return data().result_count; }
WEFT_INLINE std::size_t Node::read_result_count() const { return data().read_result_count; }
WEFT_INLINE Access Node::access(std::size_t index) const {
  return index < operand_count() ? graph_->uses[data().first_operand + index].access : Access::metadata;
}

WEFT_INLINE Value Node::result(std::size_t index) const {
  return index < result_count() ? Value(graph_, ValueId(data().first_result + index)) : Value();
}
WEFT_INLINE Value Node::operand(std::size_t index) const {
  return index < operand_count() ? Value(graph_, graph_->uses[data().first_operand + index].value) : Value();
}

WEFT_INLINE Values Node::operands() const {
  Values all(operand_count());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = operand(i);
  return all;
}

WEFT_INLINE Values Node::results() const {
  Values all(result_count());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = result(i);
  return all;
}

namespace detail {

/// Replaces each `Slot` in a stored argument with the operand of `node` that the slot stands for.
inline void fill_slots(Arg& arg, Node node) {
  arg.for_each_leaf([&](Arg& leaf) {
    if (leaf.get<Slot>()) leaf = node.operand(leaf.get<Slot>()->index);
  });
}

}  // namespace detail

WEFT_INLINE std::vector<Arg> Node::args() const {
  if (!graph_) return {};
  std::vector<Arg> all = graph_->arg_lists[(*graph_)[id_].args].content;
  for (Arg& arg : all) detail::fill_slots(arg, *this);
  return all;
}

WEFT_INLINE Arg Node::arg(std::string_view name) const {
  const auto index = op().param_index(name);
  Arg found = index ? graph_->arg_lists[(*graph_)[id_].args].content[*index] : Arg();
  detail::fill_slots(found, *this);
  return found;
}

WEFT_INLINE Value Node::operand(std::string_view name) const { return arg(name).value_or(Value()); }

}  // namespace weft::inline v1
