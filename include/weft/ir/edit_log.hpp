// Describes how a graph has changed, as steps that a host can repeat on its own IR.
//
// The log is the net effect of all passes. The log leaves out nodes that one pass made and a later pass removed, such
// as the stacks between two fusions, so a host never has to build those nodes.
#pragma once

#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// The steps that turn an original graph into an edited graph.
///
/// Apply the steps in the order of the fields. No step then needs something that has not been added yet, or removes
/// something that is still used.
///
/// The handles in `removed` and `removed_inputs` belong to the original graph, and all other handles belong to the
/// edited graph. A node or value that is in both graphs has the same id and the same tag in both.
struct EditLog {
  /// A node that must be put right after its `Node::previous`, or first if `Node::previous` is null.
  struct Placement {
    Node node;            ///< The node to place.
    bool is_new = false;  ///< True if the node must be created, and false if it exists and only moves.
  };

  /// The new inputs, which are constants with their data.
  Values added_inputs;
  /// The nodes that are new or have moved, in the order of the edited graph.
  std::vector<Placement> placed;
  /// The nodes that remain but have other operands, attributes or result layouts, or that now call the in-place or
  /// functional twin of their op.
  std::vector<Node> updated;
  /// Whether an output has another value, or a write-back (`OutputKind::mutation`) has been removed.
  bool outputs_differ = false;
  /// The removed nodes. Each node is listed before the nodes whose results it uses.
  std::vector<Node> removed;
  /// The removed inputs.
  Values removed_inputs;
};

/// Returns the steps that turn `before` into `after`. One of the two graphs must be a copy of the other, taken before
/// the edits. Both graphs must outlive the log.
EditLog edit_log(const Graph& before, const Graph& after);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/edit_log_impl.hpp"
#endif
