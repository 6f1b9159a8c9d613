// Finds how long each value's memory is needed, through the value itself and through every value that may view it.
//
// One backward sweep computes the answers for the graph as it stands. The answer for a value stays true for as long as
// the nodes after the value's producer do not change.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/dtypes.hpp"
#include "weft/ir/verify.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::detail {

/// A position in the execution of a graph. Its n nodes are the points 1 to n, all mutation outputs are n + 1, and the
/// caller is n + 2. A node that was made after the analysis has the point 0.
using ProgramPoint = std::uint32_t;

/// Numbers the program points of a graph, and records how each value is used.
class Liveness {
 public:
  /// How a value and all its views are used.
  struct Usage {
    /// The last points at which the elements are accessed and written, or 0 for never. Taking a view is not an access.
    ProgramPoint last_use = 0, last_write = 0;
    /// Whether a node indexes the value's storage directly, as `as_strided` does, or indexes a scatter's copy of that
    /// storage.
    bool addressed = false;
    /// Whether some view of the value is a piece of a split.
    bool has_pieces = false;
    /// Whether the value leads, through views and updates, to a write-back or to the source of a scatter.
    bool feeds_write_back = false;

    void add_view(const Usage& view) {
      last_use = std::max(last_use, view.last_use);
      last_write = std::max(last_write, view.last_write);
      addressed |= view.addressed;
      has_pieces |= view.has_pieces;
    }
  };

  Liveness(const Graph& graph, const StorageAnalysis& storage) : graph_(graph), steps_(graph.node_count() + 1) {
    ProgramPoint next = 0;
    for (Node node = graph.first_node(); node; node = node.next()) {
      points_[node] = ++next;
      steps_[next].node = node;
    }
    // Grows the table to its full size at once, so that references into it stay valid.
    usage_[ValueId(graph.checkpoint().values)];
    add_outputs();
    for (ProgramPoint point = next; point > 0; --point) add_node(point, storage);
  }

  const Graph& graph() const { return graph_; }
  ProgramPoint point_of(Node node) const { return points_.get(node); }
  /// The point at which the mutation outputs are copied into their inputs.
  ProgramPoint write_back_point() const { return static_cast<ProgramPoint>(steps_.size()); }
  /// The point at which the caller reads the outputs.
  ProgramPoint end() const { return write_back_point() + 1; }
  /// Returns the node at a point, or null for `write_back_point()` and `end()`.
  Node node_at(ProgramPoint point) const { return point < steps_.size() ? steps_[point].node : Node(); }

  const Usage& usage(Value value) const { return usage_.get(value); }
  /// Returns the combined usage of the node's results that may alias its operands at an unknown offset, as the results
  /// of an unknown op may.
  const Usage& alias_usage(Node node) const { return steps_[point_of(node)].aliases; }
  /// Whether a result of the node may be a view. The answer is yes for a node that was made after the analysis.
  bool may_make_views(Node node) const { return point_of(node) == 0 || steps_[point_of(node)].makes_views; }
  /// For each output, whether the caller receives that very value. In place of a value that is also written back, the
  /// caller receives the input.
  const std::vector<bool>& observed_outputs() const { return observed_outputs_; }

  /// Names the node, the write-back or the caller at a point, for use in messages.
  std::string describe_point(ProgramPoint point) const {
    return node_at(point) ? describe(node_at(point)) : point == end() ? "the caller" : "a write-back";
  }

 private:
  struct Step {
    Node node{};
    Usage aliases{};
    bool makes_views = false;
  };

  void add_outputs() {
    const SideTable<ValueId, Value> targets = write_back_targets(graph_);
    for (const Output& output : graph_.outputs()) {
      const Value value = output.value.value_or(Value());
      observed_outputs_.push_back(value && output.kind == OutputKind::user && !targets.get(value));
      if (observed_outputs_.back()) usage_[value].last_use = end();
      if (!output.target) continue;
      usage_[value].add_view({.last_use = write_back_point()});
      usage_[value].feeds_write_back = true;
    }
  }

  /// Whether the node may index its operands' storage directly. An unknown op that takes a storage offset counts,
  /// because it is `auto_functionalized_v2` or may behave in the same way.
  static bool addresses_storage(Node node) {
    const auto is_offset = [](const Param& param) { return param.name.ends_with("storage_offset"); };
    return node.layout_use() == LayoutUse::addresses ||
           (!node.op().is_known() && std::ranges::any_of(node.op().params, is_offset));
  }

  /// Whether an in-place rewrite of the node could put its results in the memory of `operand`.
  static bool may_update(Node node, std::size_t operand) {
    const OpDef& op = node.op();
    if (op.family == OpFamily::pointwise) return operand == 0 ? !op.in_place_twin.empty() : may_be_masked_scatter(node);
    return !op.is_known() || !op.in_place_twin.empty() || !op.view_twin.empty() || !op.clone_list.empty() ||
           node.is("aten.clone");
  }

  /// Whether `operand` is the source of a scatter or of a `copy_`.
  static bool is_copy_source(Node node, std::size_t operand) {
    return operand == 1 && (!node.op().view_twin.empty() || is_copy_in_place(node) ||
                            (node.is("aten.where.self") && may_be_masked_scatter(node)));
  }

  /// Propagates the usage of a node's results to its operands. All later nodes must have been added.
  void add_node(ProgramPoint point, const StorageAnalysis& storage) {
    auto& [node, aliases, makes_views] = steps_[point];
    bool feeds_write_back = false, addressed = addresses_storage(node);
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const Value result = node.result(i);
      const Usage& own = usage_.get(result);
      feeds_write_back |= own.feeds_write_back;
      addressed |= own.addressed && copies_the_storage(node);
      if (result.aliasing() == Aliasing::fresh) continue;
      if (storage.origin_of(result) == result.id()) aliases.add_view(own);
      if (!result.base()) continue;
      makes_views = true;
      Usage& base = usage_[result.base()];
      base.add_view(own);
      base.has_pieces |= is_piece(result);
      // A path to a write-back does not count if it passes through `detach`: an in-place write would give the input a
      // gradient that `detach` keeps from it. A bit cast does not end the path, because a second cast undoes it.
      const bool stops_gradient =
          !node.op().differentiable && !node.has_role(OpRole::bit_cast) && may_have_gradient(result.dtype());
      base.feeds_write_back |= own.feeds_write_back && !stops_gradient;
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::metadata) continue;
      Usage& operand = usage_[node.operand(i)];
      operand.add_view(aliases);
      operand.add_view({is_pure_view(node) ? 0 : point, node.access(i) == Access::write ? point : 0,
                        addressed && (i == 0 || !node.op().is_known())});
      operand.feeds_write_back |= (feeds_write_back && may_update(node, i)) || is_copy_source(node, i);
    }
  }

  const Graph& graph_;
  std::vector<Step> steps_;
  SideTable<NodeId, ProgramPoint> points_;
  SideTable<ValueId, Usage> usage_;
  std::vector<bool> observed_outputs_;
};

}  // namespace weft::inline v1::detail
