// How a `Value` and a `Node` read the arrays of their graph. `handles.hpp` declares these, and `graph.hpp` includes
// them.
#pragma once

#include "weft/ir/call.hpp"
#include "weft/ir/context.hpp"
#include "weft/ir/graph_data.hpp"

namespace weft::inline v1 {

inline const Type& Value::type() const {
  static const Type of_null = TensorMeta{};
  return graph_ ? graph_->types[(*graph_)[id_].type] : of_null;
}

inline const TensorMeta& Value::meta() const { return *(is_tensor() ? type() : Value().type()).tensor(); }
inline const detail::ValueData& Value::data() const {
  static const detail::ValueData of_null;
  return graph_ ? (*graph_)[id_] : of_null;
}

inline const std::string& Value::name() const {
  static const std::string of_null;
  return graph_ ? graph_->names[data().name] : of_null;
}
inline std::uint64_t Value::tag() const { return data().tag; }
inline Node Value::producer() const { return {graph_, data().producer}; }
inline Aliasing Value::aliasing() const { return data().aliasing; }
inline std::size_t Value::use_count() const { return data().use_count; }
inline std::size_t Value::data_use_count() const { return data().data_use_count; }

inline const Input* Value::input() const {
  return !graph_ || producer() ? nullptr : &graph_->inputs[data().index].input;
}

inline bool Value::is_defined() const {
  return producer() ? producer().is_placed() : graph_ && graph_->inputs[data().index].value;
}

inline Value Value::base() const {
  const bool has_base = aliasing() == Aliasing::view || aliasing() == Aliasing::maybe_view;
  return has_base ? producer().operand((*graph_)[id_].index) : Value();
}

template <class F>
void Value::for_each_use(const F& visit) const {
  for (detail::UseId id = data().first_use; id; id = (*graph_)[id].next) {
    const detail::UseData& use = (*graph_)[id];
    visit(Use{{graph_, use.user}, use.index, use.access});
  }
}

inline std::vector<Use> Value::uses() const {
  std::vector<Use> all;
  all.reserve(use_count());
  for_each_use([&](const Use& use) { all.push_back(use); });
  return all;
}

inline const detail::NodeData& Node::data() const {
  static const OpDef no_op;
  static const detail::NodeData of_null{.op = &no_op};
  return graph_ ? (*graph_)[id_] : of_null;
}
inline const Context& Node::context() const {
  static const Context of_null;
  return graph_ ? *graph_->context : of_null;
}
inline const OpDef& Node::op() const { return *data().op; }
inline bool Node::is(std::string_view op_name) const { return graph_ && op().is_known() && op().name == op_name; }
inline Effects Node::effects() const { return data().effects; }
inline LayoutUse Node::layout_use() const { return data().layout_use; }
inline const Location& Node::location() const {
  static const Location of_null;
  return graph_ ? graph_->locations[data().location].content : of_null;
}
inline const Metadata& Node::metadata() const {
  static const Metadata of_null;
  return graph_ ? graph_->node_metadata[data().metadata].content : of_null;
}
inline std::uint64_t Node::tag() const { return data().tag; }
inline bool Node::is_placed() const { return data().label != 0; }
inline Node Node::next() const { return {graph_, data().next}; }
inline Node Node::previous() const { return {graph_, data().previous}; }
inline bool Node::is_before(Node other) const { return data().label < other.data().label; }
inline std::size_t Node::operand_count() const { return data().operand_count; }
inline std::size_t Node::result_count() const { return data().result_count; }
inline std::size_t Node::read_result_count() const { return data().read_result_count; }
inline Access Node::access(std::size_t index) const {
  return index < operand_count() ? graph_->uses[data().first_operand + index].access : Access::metadata;
}

inline Value Node::result(std::size_t index) const {
  return index < result_count() ? Value(graph_, ValueId(data().first_result + index)) : Value();
}
inline Value Node::operand(std::size_t index) const {
  return index < operand_count() ? Value(graph_, graph_->uses[data().first_operand + index].value) : Value();
}

inline Values Node::operands() const {
  Values all(operand_count());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = operand(i);
  return all;
}

inline Values Node::results() const {
  Values all(result_count());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = result(i);
  return all;
}

namespace detail {

inline void fill_slots(Arg& arg, Node node) {
  arg.for_each_leaf([&](Arg& leaf) {
    if (leaf.get<Slot>()) leaf = node.operand(leaf.get<Slot>()->index);
  });
}

}  // namespace detail

inline std::vector<Arg> Node::args() const {
  if (!graph_) return {};
  std::vector<Arg> all = graph_->arg_lists[(*graph_)[id_].args].content;
  for (Arg& arg : all) detail::fill_slots(arg, *this);
  return all;
}

inline Arg Node::arg(std::string_view name) const {
  const auto index = op().param_index(name);
  Arg found = index ? graph_->arg_lists[(*graph_)[id_].args].content[*index] : Arg();
  detail::fill_slots(found, *this);
  return found;
}

inline Value Node::operand(std::string_view name) const { return arg(name).value_or(Value()); }

namespace detail {

/// Runs inference again for a node of a known op, on other arguments or other types.
inline Result<Inferred> infer_again(Node node, std::vector<Arg>& args, TypeOf type_of) {
  return infer_call(node.op(), args, type_of, {node.result_count(), node.result().dtype()});
}

/// The same for the node as it stands.
inline Result<Inferred> infer_again(Node node) {
  std::vector<Arg> args = node.args();
  return infer_again(node, args, [](Value value) -> const Type& { return value.type(); });
}

}  // namespace detail

}  // namespace weft::inline v1
