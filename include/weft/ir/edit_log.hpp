// What became of a graph, as steps that a host can repeat on its own IR.
//
// The log is the net effect of all passes. It leaves out what one made and the next removed, such as the stacks between
// two fusions, so a host never has to build those.
#pragma once

#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Ids mean the same in both graphs, and tags are kept. The handles are those of the edited graph, except for what is
/// removed. Taken in the order of these members, no step needs what is not there yet, or removes what is still used.
struct EditLog {
  /// Constants, with their data.
  Values added_inputs;
  /// In order. Each goes right after its `previous()`, or first if that is null.
  struct Placement {
    Node node;
    /// Otherwise it only moves.
    bool is_new = false;
  };
  std::vector<Placement> placed;
  /// Nodes that stay, but with other operands, attributes or result layouts, or as their in-place or functional twin.
  std::vector<Node> updated;
  /// Whether an output has another value, or a write-back has gone.
  bool outputs_differ = false;
  /// Users first.
  std::vector<Node> removed;
  Values removed_inputs;
};

/// One graph is a copy of the other, taken before the edits. Both must outlive the log.
EditLog edit_log(const Graph& before, const Graph& after);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/edit_log_impl.hpp"
#endif
