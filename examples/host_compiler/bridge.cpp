// Embeds weft in a host with its own IR: converts to weft's IR, runs the passes, and patches the host's IR from the log
// of edits.
#include "bridge.hpp"

#include "weft/ir/edit_log.hpp"
#include "weft/ops/standard.hpp"
#include "weft/pass/explain.hpp"
#include "weft/passes/standard.hpp"

namespace toy {
namespace {

using Place = std::list<Instruction>::iterator;

/// The ops that the host can lower, by their names in weft. weft's passes create no other op.
const std::map<std::string, Op> lowered = {{"aten.linear", Op::dense},
                                           {"aten.relu", Op::relu},
                                           {"aten.cat", Op::concat},
                                           {"aten.split_with_sizes", Op::split}};

class Bridge {
 public:
  Bridge(Program& program, const weft::Context& context) : program_(program), graph_(context) {}

  /// Converts the program to a weft graph. Each node's tag identifies the instruction that it came from, and a side
  /// table maps each value to the host's number for that value.
  weft::Result<weft::Graph> convert() {
    weft::Builder b(graph_);
    bind(program_.input, b.input("x", type_of(program_.input)));
    // The constants get no data, so weft reads no weight, and leaves any arithmetic on weights as nodes.
    for (const int id : program_.constants) bind(id, b.constant(fmt::format("c{}", id), type_of(id)));
    for (auto place = program_.code.begin(); place != program_.code.end(); ++place) {
      const weft::Node node = convert(b, *place);
      WEFT_TRY(b.status());
      places_.push_back(place);
      graph_.set_tag(node, places_.size());
      for (std::size_t i = 0; i < node.result_count(); ++i) bind(place->results[i], node.result(i));
    }
    for (const int id : program_.outputs) b.output(values_.at(id));
    WEFT_TRY(b.status());
    return graph_;
  }

  /// Applies weft's edits to the host's program. Instructions that weft did not change stay as they are.
  weft::Status patch(const weft::Graph& optimised) {
    const weft::EditLog log = weft::edit_log(graph_, optimised);
    if (!log.added_inputs.empty()) return weft::invalid("weft has made a constant, though it has no evaluator");
    for (const auto& [node, is_new] : log.placed) {
      const auto place = node.previous() ? std::next(place_of(node.previous())) : program_.code.begin();
      if (is_new) {
        added_[node] = program_.code.insert(place, lower(node));
      } else {
        program_.code.splice(place, program_.code, place_of(node));
      }
    }
    for (const weft::Node node : log.updated) place_of(node)->operands = numbers_of(node.operands());
    for (std::size_t i = 0; log.outputs_differ && i < optimised.output_count(); ++i)
      program_.outputs[i] = numbers_.get(*optimised.output(i).value.get<weft::Value>());
    for (const weft::Node node : log.removed) program_.code.erase(place_of(node));
    for (const int id : numbers_of(log.removed_inputs)) std::erase(program_.constants, id);
    return {};
  }

 private:
  /// Returns a value's type. The layout is left unspecified, so weft adds no copies to preserve strides.
  weft::TensorMeta type_of(int id) const {
    return {weft::DType::f32, {program_.values[id].rows, program_.values[id].columns}};
  }

  void bind(int id, weft::Value value) {
    values_[id] = value;
    if (value) numbers_[value] = id;
  }

  std::vector<int> numbers_of(const weft::Values& values) const {
    std::vector<int> ids;
    for (const weft::Value value : values) ids.push_back(numbers_.get(value));
    return ids;
  }

  Place place_of(weft::Node node) const { return added_.contains(node) ? added_.at(node) : places_[node.tag() - 1]; }

  weft::Node convert(weft::Builder& b, const Instruction& instruction) const {
    weft::Values x;
    for (const int id : instruction.operands) x.push_back(values_.at(id));
    weft::Arg::List sizes;
    for (const int id : instruction.results) sizes.emplace_back(type_of(id).size(instruction.axis).constant());
    switch (instruction.op) {
      case Op::dense: return b.node("aten.linear", {x[0], x[1]});
      case Op::relu: return b.node("aten.relu", {x[0]});
      case Op::concat: return b.node("aten.cat", {x, instruction.axis});
      case Op::split: return b.node("aten.split_with_sizes", {x[0], sizes, instruction.axis});
      case Op::ripple: break;
    }
    const weft::UnknownEffects pure{.writes = false, .aliases = false, .ordered = false};
    return b.unknown("toy.ripple", {x[0]}, {type_of(instruction.results[0])}, pure);
  }

  Instruction lower(weft::Node node) {
    for (const weft::Value result : node.results())
      numbers_[result] = program_.add_value({result.size(0).constant(), result.size(1).constant()});
    return {lowered.at(node.op().name), numbers_of(node.operands()), numbers_of(node.results()),
            node.arg("dim").value_or<std::int64_t>(0)};
  }

  Program& program_;
  weft::Graph graph_;
  std::map<int, weft::Value> values_;
  weft::SideTable<weft::ValueId, int> numbers_;
  std::vector<Place> places_;
  std::map<weft::NodeId, Place> added_;
};

}  // namespace

weft::Result<std::vector<std::string>> optimize_with_weft(Program& program) {
  weft::Context context;
  WEFT_TRY(weft::register_standard_ops(context));
  Bridge bridge(program, context);
  WEFT_ASSIGN(weft::Graph graph, bridge.convert());

  const auto can_lower = [](const weft::OpDef& op) { return lowered.contains(op.name); };
  WEFT_ASSIGN(const auto costs, weft::standard_target("torch-cpu"));
  const weft::Options options{.contract = {.mode = weft::Mode::frozen, .free_outputs = true},
                              .target = std::make_shared<weft::RestrictedTarget>(costs, can_lower)};
  WEFT_ASSIGN(const weft::Report report, weft::standard_pipeline(weft::Mode::frozen).run(graph, options));
  WEFT_TRY(bridge.patch(graph));
  return weft::explain(report);
}

}  // namespace toy
