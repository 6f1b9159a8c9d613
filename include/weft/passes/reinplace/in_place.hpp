// Lets a pass compute a node's result in the memory of one of its operands, wherever no later node and no caller could
// tell. A pass needs this header to write an existing tensor, because an ordinary `Rewrite` may write only the tensors
// that it creates.
//
// A write-back is a copy into a graph input: either a mutation output or a `copy_` node.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::pass_helpers {

/// A proposal to compute one result of a node in the memory of one of the node's operands, called the target.
struct InPlaceUpdate {
  /// The index of the target among the node's operands. The target must be a tensor.
  std::size_t operand = 0;
  /// The result of the node that the target would hold. It must be a tensor.
  Value result{};
  /// The parts of the target that the node would write, as views of the target's storage. An empty list means the whole
  /// target.
  std::vector<TensorMeta> regions{};
  /// A reason against the update that the pass already knows. If it is not empty, `InPlaceRewriter::check` fails with
  /// this message.
  std::string decline_reason{};
  /// Whether the result equals what the target already holds, so that nothing needs to be written.
  bool is_no_op = false;
};

/// What a pass must know to make an update that `InPlaceRewriter::check` has accepted.
struct InPlaceConditions {
  /// The indices of the node's other operands that may overlap the written elements. The update is legal only if those
  /// operands are copied first.
  std::vector<std::size_t> overlapping{};
  /// Whether a later scatter or write-back replaces all of the target's elements. The update may leave that scatter or
  /// write-back with nothing to do.
  bool is_overwritten = false;
};

/// Checks and makes in-place rewrites, in one sweep over a graph. Nodes must be offered in graph order, and nothing
/// else may edit the graph while the `InPlaceRewriter` is in use.
class InPlaceRewriter {
 public:
  /// Analyses the graph of `rewriter`, which must outlive this object.
  explicit InPlaceRewriter(Rewriter& rewriter);
  /// Frees the analysis. The rewrites that were made stay in the graph.
  ~InPlaceRewriter();

  /// Returns the conditions under which `node` may make `update` in place. If the update is not legal, returns an error
  /// that names what forces a copy. The graph does not change.
  Result<InPlaceConditions> check(Node node, const InPlaceUpdate& update);

  /// Lets `rule` replace all results of `node`, and commits the rewrite. The rule must make exactly the given `updates`
  /// in place, and `check` must have accepted each of them. On an error the graph is unchanged, and the error says why.
  Status attempt(Node node, const std::vector<InPlaceUpdate>& updates, FunctionRef<void(Rewrite&)> rule);

  /// Works like `attempt`, for a rule that writes only tensors that it creates. Once the sweep is over, this function
  /// may be called for any node, in any order.
  Status attempt_on_copies(Node node, FunctionRef<void(Rewrite&)> rule);

  /// Returns a view of the same elements as `target` that autograd allows a node to write. Autograd forbids writing a
  /// piece of a split, so such a piece is taken again with `select` or `narrow`. If that is not possible, `rw` is
  /// declined. `check` must have accepted an update of the storage of `target`.
  Value writable_view(Rewrite& rw, Value target) const;

  /// Returns whether `value` leads, through views and updates, to a write-back or to the source of a scatter.
  bool feeds_write_back(Value value) const;
  /// Returns whether `value`, or a view of it, is returned to the caller or is the source of a mutation output.
  bool is_output(Value value) const;
  /// Returns whether a later node indexes the storage of `value` directly, as `as_strided` does.
  bool is_addressed(Value value) const;

 private:
  Rewriter& rewriter_;
  std::unique_ptr<detail::AccessTracker> accesses_;
};

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/in_place_impl.hpp"
#endif
