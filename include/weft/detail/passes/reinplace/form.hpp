// Describes how a functional node could run in place, in the same terms for every kind of op other than a scatter.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1::passes::detail {

/// The pass's decision for one node: which of its updates are made in place, and on which operands.
struct InPlaceCall {
  /// For each update of the `InPlaceForm`, whether that update is made in place.
  std::vector<bool> in_place;
  /// The operands to use instead of the node's own. An operand that overlaps a target has been replaced with a clone.
  Values operands;

  /// Returns the node's arguments with `operands` substituted.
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

/// The updates that a node could make in place, and a function that builds the in-place call.
struct InPlaceForm {
  std::vector<InPlaceUpdate> updates;
  /// Replaces all of the node's results. This function is called only if at least one update is made in place.
  std::function<void(Rewrite&, const InPlaceCall&)> build;
  /// Whether an operand that overlaps a target may be cloned. That pays only if the functional node copies its targets,
  /// so that a small copy replaces a larger one.
  bool may_copy_operands = true;
};

/// Returns the index of each argument's first operand, followed by the total number of operands.
inline std::vector<std::size_t> operand_starts(const std::vector<Arg>& args) {
  std::vector<std::size_t> starts{0};
  for (const Arg& arg : args) {
    starts.push_back(starts.back());
    arg.for_each_leaf([&](const Arg& leaf) { starts.back() += leaf.get<Value>() ? 1 : 0; });
  }
  return starts;
}

}  // namespace weft::inline v1::passes::detail
