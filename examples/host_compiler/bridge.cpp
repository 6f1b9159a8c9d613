#include "bridge.hpp"

#include "weft/exec/tensor.hpp"
#include "weft/ir/edit_log.hpp"

namespace toy {
namespace {

/// The ops that the accelerator has, by their names in weft. It has no `linear`, `baddbmm`, `stack` or `unbind`.
const std::map<std::string, Op> lowered = {
    {"aten.matmul", Op::matmul}, {"aten.add.Tensor", Op::add},  {"aten.relu", Op::relu},
    {"toy.ripple", Op::ripple},  {"aten.cat", Op::concat},      {"aten.reshape", Op::reshape},
    {"aten.expand", Op::expand}, {"aten.permute", Op::permute}, {"aten.slice.Tensor", Op::slice}};

std::int64_t integer(const weft::Arg& arg) { return arg.value_or<std::int64_t>(0); }

}  // namespace

Shape shape_of(const weft::Sizes& sizes) {
  Shape shape;
  for (const weft::Size size : sizes) shape.push_back(size.constant());
  return shape;
}

bool can_lower(weft::Node node) {
  const auto fits = [](weft::Value value) { return value.dtype() == weft::DType::f32 && value.rank() <= max_rank; };
  const auto found = lowered.find(node.op().name);
  if (found == lowered.end() || !fits(node.result()) || !std::ranges::all_of(node.operands(), fits)) return false;
  switch (found->second) {
    case Op::matmul: return node.operand(0).rank() >= 2 && node.operand(1).rank() >= 2;
    case Op::add: return node.operand_count() == 2 && node.arg("alpha").number() == 1;
    case Op::slice: return integer(node.arg("start")) >= 0 && integer(node.arg("step")) == 1;
    default: return true;
  }
}

weft::Result<weft::Graph> Bridge::convert() {
  weft::Builder b(graph_);
  bind(program_.input, b.input("x", type_of(program_.input)));
  for (const int id : program_.constants) {
    // weft reads the weights where they are. Moving an `Array` does not move its elements.
    const std::vector<float>& data = program_.values[id].data;
    bind(id, b.constant(fmt::format("c{}", id), type_of(id), {data.data(), data.size() * sizeof(float), nullptr}));
  }
  for (auto place = program_.code.begin(); place != program_.code.end(); ++place) {
    const weft::Node node = convert(b, *place);
    WEFT_TRY(b.status());
    places_.push_back(place);
    graph_.set_tag(node, places_.size());
    bind(place->result, node.result());
  }
  for (const int id : program_.outputs) b.output(values_.at(id));
  WEFT_TRY(b.status());
  return graph_;
}

weft::Status Bridge::patch(const weft::Graph& edited) {
  const weft::EditLog log = weft::edit_log(graph_, edited);
  for (const weft::Value input : log.added_inputs) WEFT_TRY(add_input(input));
  for (const auto& [node, is_new] : log.placed) {
    const auto place = node.previous() ? std::next(place_of(node.previous())) : program_.code.begin();
    if (is_new) {
      added_[node] = program_.code.insert(place, lower(node));
    } else {
      program_.code.splice(place, program_.code, place_of(node));
    }
  }
  for (const weft::Node node : log.updated) place_of(node)->operands = numbers_of(node.operands());
  program_.outputs.resize(edited.output_count());
  for (std::size_t i = 0; log.outputs_differ && i < edited.output_count(); ++i)
    program_.outputs[i] = numbers_.get(*edited.output(i).value.get<weft::Value>());
  for (const weft::Node node : log.removed) program_.code.erase(place_of(node));
  for (const int id : numbers_of(log.removed_inputs)) std::erase(program_.constants, id);
  return {};
}

/// The layout is left unspecified, so weft adds no copies to preserve strides.
weft::TensorMeta Bridge::type_of(int id) const {
  const Shape& shape = program_.values[id].shape;
  return {weft::DType::f32, {shape.begin(), shape.end()}};
}

void Bridge::bind(int id, weft::Value value) {
  values_[id] = value;
  if (value) numbers_[value] = id;
}

std::vector<int> Bridge::numbers_of(const weft::Values& values) const {
  std::vector<int> ids;
  for (const weft::Value value : values) ids.push_back(numbers_.get(value));
  return ids;
}

/// The front end makes only the ops that are listed here. The builder reports any other as an op without a name.
weft::Node Bridge::convert(weft::Builder& b, const Instruction& instruction) const {
  weft::Values x;
  for (const int id : instruction.operands) x.push_back(values_.at(id));
  switch (instruction.op) {
    case Op::dense: return b.node("aten.linear", {x[0], x[1], x[2]});
    case Op::relu: return b.node("aten.relu", {x[0]});
    case Op::ripple: return b.node("toy.ripple", {x[0]});
    case Op::concat: return b.node("aten.cat", {x, instruction.attributes[0]});
    default: return b.node("", {});
  }
}

int Bridge::add_value(weft::Value value) { return numbers_[value] = program_.add_value({shape_of(value.sizes())}); }

/// A constant that weft has folded may have any strides, so its elements are read through a `Tensor`.
weft::Status Bridge::add_input(weft::Value input) {
  const int id = add_value(input);
  if (input.input()->kind == weft::InputKind::user) {
    program_.input = id;
    return {};
  }
  WEFT_ASSIGN(const weft::Tensor tensor, weft::Tensor::copy_of(input.meta(), input.input()->data));
  WEFT_ASSIGN(const std::vector<double> elements, tensor.values());
  program_.values[id].data.assign(elements.begin(), elements.end());
  program_.constants.push_back(id);
  return {};
}

Instruction Bridge::lower(weft::Node node) {
  Instruction made{lowered.at(node.op().name), numbers_of(node.operands()), add_value(node.result())};
  for (const char* name : {"dim", "dims", "start"}) {
    if (node.op().param_index(name))
      node.arg(name).for_each_leaf([&](const weft::Arg& each) { made.attributes.push_back(integer(each)); });
  }
  return made;
}

}  // namespace toy
