// Lets a pass compute a node's result in the memory of one of its operands, wherever no later node and no caller could
// tell. An ordinary `Rewrite` may write only the tensors that it creates.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::pass_helpers {

struct InPlaceUpdate {
  /// The target, among the node's operands.
  std::size_t operand = 0;
  Value result{};
  /// The parts of the target that the node would write; none means all of it.
  std::vector<TensorMeta> regions{};
  /// A reason against it that is known beforehand.
  std::string objection{};
  /// The result would hold just what the target does, so that nothing need be written.
  bool is_idle = false;
};

struct InPlaceConditions {
  /// The other operands that overlap what is written, and would have to be copied first.
  std::vector<std::size_t> overlapping{};
  /// A later scatter or write-back replaces the target's elements, and may now have nothing left to do.
  bool is_overwritten = false;
};

/// Checks and makes in-place rewrites, in one sweep over a graph. Nodes must be offered in graph order, and nothing
/// else may edit the graph while it is in use.
class InPlaceRewriter {
 public:
  /// Analyses the graph of `rewriter`, which must outlive this.
  explicit InPlaceRewriter(Rewriter& rewriter);
  ~InPlaceRewriter();

  /// Says under which conditions the update may be made in place. An error names what forces a copy.
  Result<InPlaceConditions> check(Node node, const InPlaceUpdate& update);

  /// Lets `rule` replace all results of `node`, and commits that. The rule must make just these updates in place, all
  /// of which `check` has accepted. An error is the reason why the graph stays as it was.
  Status attempt(Node node, const std::vector<InPlaceUpdate>& updates, FunctionRef<void(Rewrite&)> rule);

  /// The same for a rule that writes only tensors that it creates. It may be called for any node, once the sweep is
  /// over.
  Status attempt_on_copies(Node node, FunctionRef<void(Rewrite&)> rule);

  /// The same elements as `target`, through views that autograd lets a node write: `select` or `narrow` in place of a
  /// piece of a split. `check` must have been asked about an update of its storage.
  Value writable_view(Rewrite& rw, Value target) const;

  /// Whether the value leads, through views and updates, to a write-back or to the source of a scatter.
  bool feeds_write_back(Value value) const;
  /// Whether the value, or a view of it, is returned or written back.
  bool is_output(Value value) const;
  /// Whether a later node indexes the value's storage directly, as `as_strided` does.
  bool is_addressed(Value value) const;

 private:
  Rewriter& rewriter_;
  std::unique_ptr<detail::InPlaceAnalysis> analysis_;
};

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/in_place_impl.hpp"
#endif
