// What a rewrite must preserve, the record of what a rewrite changed, and the policy that approves rewrites.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// How the optimised graph will be used, which decides what happens to weights and gradients.
enum class Mode {
  training,   ///< As `inference`, and the gradients of inputs and parameters are preserved too.
  inference,  ///< Weights keep their names and stay replaceable.
  frozen,     ///< Weights that nothing writes are constants.
};

/// States what the callers of a graph may do and observe.
///
/// A rewrite must change nothing that a caller can observe, apart from floating-point rounding.
struct Contract {
  /// How the graph will be used.
  Mode mode = Mode::inference;
  /// Whether a caller may pass inputs that share memory with each other or with a weight.
  bool inputs_may_overlap = false;
  /// Whether outputs may change their strides and share storage with each other. This suits a host that reads only the
  /// elements of the outputs.
  bool free_outputs = false;
  /// Whether sums and products may be regrouped. Regrouping changes only rounding, as long as every intermediate result
  /// stays finite.
  bool may_reassociate = true;
};

/// A value, and the value that takes over all of its uses.
struct Replacement {
  Value from;  ///< The value that is replaced.
  Value to;    ///< The value that replaces `from`.
};

/// The changes that one rewrite makes to the graph.
struct Edit {
  /// The new nodes, in graph order. They include any copies that commit had to insert.
  std::vector<Node> added;
  /// The replaced values, each with its replacement.
  std::vector<Replacement> replaced;
  /// The nodes that nothing needs after the rewrite. Once the edit is committed, these are the nodes that were erased.
  std::vector<Node> removed;
  /// The nodes that used a replaced value. This list is empty until the edit is committed.
  std::vector<Node> redirected{};
  /// The inputs whose mutation outputs are removed, because the graph now writes those inputs in place.
  Values no_longer_written_back{};
  /// The inputs to whose metadata `Rewriter::mark` added an entry.
  Values marked{};
  /// The new constants that take the place of nodes which the target cannot run, except for views of old weights.
  Values folded{};
};

class Rewrite;
class Rewriter;

/// Decides whether a rewrite that keeps the contract is committed, and is told the outcome of each rewrite.
///
/// This base class allows every rewrite and ignores the outcomes.
class RewritePolicy {
 public:
  virtual ~RewritePolicy() = default;

  /// Returns whether the target can run any calls of the op.
  virtual bool can_emit(const OpDef& /*op*/) const { return true; }

  /// Decides on an edit that has passed all other checks and is not yet applied. Returning an error declines the
  /// rewrite, with that error as the reason.
  virtual Status approve(const Edit& /*edit*/, const Rewriter& /*rewriter*/) { return {}; }

  /// Is called after an edit has been applied to the graph.
  virtual void committed(const Edit& /*edit*/) {}

  /// Is called when a rewrite is declined. `subjects` are the nodes that the rule tried to rewrite, and are empty if
  /// the reason concerns the whole graph.
  virtual void declined(std::span<const Node> /*subjects*/, std::string_view /*reason*/) {}

  /// Returns whether the target can run the node, which may be unplaced. Commit folds or decomposes any other new node,
  /// or else declines the rewrite.
  virtual bool is_legal(Node node) const { return can_emit(node.op()); }

  /// Returns whether commit may call `fold`.
  virtual bool folds_constants() const { return false; }

  /// Adds to the rewrite a constant for each result of a node on constants, and returns them. Returns no values if the
  /// node cannot be folded.
  virtual Values fold(Node /*node*/, Rewrite& /*rewrite*/) const { return {}; }
};

}  // namespace weft::inline v1
