// What the kinds of functional update have in common.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1::passes::detail {

/// How a node is to be called in place.
struct InPlaceCall {
  /// For each of the form's updates.
  std::vector<bool> in_place;
  /// In place of the node's own. Those that overlap a target have been copied.
  Values operands;

  std::vector<Arg> args_of(Node node) const {
    std::vector<Arg> args = node.args();
    auto next = operands.begin();
    for (Arg& arg : args) {
      arg.for_each_leaf([&](Arg& leaf) {
        if (leaf.get<Value>()) leaf = *next++;
      });
    }
    return args;
  }
};

/// The updates that a node could make in place, and how.
struct InPlaceForm {
  std::vector<InPlaceUpdate> updates;
  /// Replaces all of the node's results. It is called only if some update is in place.
  std::function<void(Rewrite&, const InPlaceCall&)> build;
  /// Whether the functional node copies its targets, which is worth a smaller copy of another operand.
  bool may_copy_operands = true;
};

/// The index of each argument's first operand, and then the number of all.
inline std::vector<std::size_t> operand_starts(const std::vector<Arg>& args) {
  std::vector<std::size_t> starts{0};
  for (const Arg& arg : args) {
    starts.push_back(starts.back());
    arg.for_each_leaf([&](const Arg& leaf) { starts.back() += leaf.get<Value>() ? 1 : 0; });
  }
  return starts;
}

}  // namespace weft::inline v1::passes::detail
