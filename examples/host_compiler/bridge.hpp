// Converts between the host's IR and weft's.
#pragma once

#include <map>

#include "toy.hpp"
#include "weft/ir/builder.hpp"

namespace toy {

/// Returns whether the accelerator can run the node, which `Bridge` then knows how to lower.
bool can_lower(weft::Node node);

class Bridge {
 public:
  /// Both arguments must outlive the bridge.
  Bridge(Program& program, const weft::Context& context) : program_(program), graph_(context) {}

  /// Converts the program to a weft graph. Each node's tag identifies the instruction that it came from, and a side
  /// table maps each value to the host's number for that value.
  weft::Result<weft::Graph> convert();

  /// Applies to the program the edits that weft has made to the graph of `convert`. Instructions that weft did not
  /// change stay as they are. If `convert` was not called, the whole graph is new, and is lowered into an empty
  /// program.
  weft::Status patch(const weft::Graph& edited);

 private:
  using Place = std::list<Instruction>::iterator;

  weft::TensorMeta type_of(int id) const;
  void bind(int id, weft::Value value);
  std::vector<int> numbers_of(const weft::Values& values) const;
  Place place_of(weft::Node node) const { return added_.contains(node) ? added_.at(node) : places_[node.tag() - 1]; }
  weft::Node convert(weft::Builder& b, const Instruction& instruction) const;
  int add_value(weft::Value value);
  weft::Status add_input(weft::Value input);
  Instruction lower(weft::Node node);

  Program& program_;
  weft::Graph graph_;
  std::map<int, weft::Value> values_;
  weft::SideTable<weft::ValueId, int> numbers_;
  std::vector<Place> places_;
  std::map<weft::NodeId, Place> added_;
};

/// Returns a shape of weft's, which must be constant, as a shape of the host's.
Shape shape_of(const weft::Sizes& sizes);

}  // namespace toy
