// How long each value's memory is needed, through the value and through all that may view it. One backward sweep finds
// that for the graph as it stands. It stays true of a value for as long as the nodes after its producer do not change.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/dtypes.hpp"
#include "weft/ir/verify.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::detail {

/// The nodes in order, from 1; then the write-backs; then the caller's turn. A node that came later has the moment 0.
using ProgramPoint = std::uint32_t;

class Liveness {
 public:
  struct Reach {
    ProgramPoint last_use = 0, last_write = 0;
    /// Something indexes its storage directly, or a copy of that.
    bool addressed = false;
    bool has_pieces = false;
    /// It leads, through views and updates, to a write-back or to the source of a scatter.
    bool handed_back = false;

    void add_view(const Reach& view) {
      last_use = std::max(last_use, view.last_use);
      last_write = std::max(last_write, view.last_write);
      addressed |= view.addressed;
      has_pieces |= view.has_pieces;
    }
  };

  Liveness(const Graph& graph, const StorageAnalysis& storage) : graph_(graph), steps_(graph.node_count() + 1) {
    ProgramPoint next = 0;
    for (Node node = graph.first_node(); node; node = node.next()) {
      moments_[node] = ++next;
      steps_[next].node = node;
    }
    reach_[ValueId(graph.checkpoint().values)];  // Room for all at once, so that references hold.
    add_outputs();
    for (ProgramPoint moment = next; moment > 0; --moment) add_node(moment, storage);
  }

  ProgramPoint moment(Node node) const { return moments_.get(node); }
  ProgramPoint write_backs() const { return static_cast<ProgramPoint>(steps_.size()); }
  ProgramPoint end() const { return write_backs() + 1; }
  /// Null for the last two moments.
  Node node_at(ProgramPoint moment) const { return moment < steps_.size() ? steps_[moment].node : Node(); }

  const Reach& reach(Value value) const { return reach_.get(value); }
  /// Of those results that may view the node's operands, but at no known place.
  const Reach& vague_reach(Node node) const { return steps_[moment(node)].vague; }
  bool may_make_views(Node node) const { return moment(node) == 0 || steps_[moment(node)].makes_views; }
  /// For each output, whether the caller gets that value itself.
  const std::vector<bool>& seen_outputs() const { return seen_outputs_; }

  /// What happens at a moment, for messages.
  std::string describe_moment(ProgramPoint moment) const {
    return node_at(moment) ? describe(node_at(moment)) : moment == end() ? "the caller" : "a write-back";
  }

 private:
  struct Step {
    Node node{};
    Reach vague{};
    bool makes_views = false;
  };

  void add_outputs() {
    const SideTable<ValueId, Value> targets = write_back_targets(graph_);
    for (const Output& output : graph_.outputs()) {
      const Value value = output.value.value_or(Value());
      seen_outputs_.push_back(value && output.kind == OutputKind::user && !targets.get(value));
      if (seen_outputs_.back()) reach_[value].last_use = end();
      if (!output.target) continue;
      reach_[value].add_view({.last_use = write_backs()});
      reach_[value].handed_back = true;
    }
  }

  /// An unknown op that takes an offset is `auto_functionalized_v2`, or may be something like it.
  static bool addresses_storage(Node node) {
    const auto is_offset = [](const Param& param) { return param.name.ends_with("storage_offset"); };
    return node.layout_use() == LayoutUse::addresses ||
           (!node.op().is_known() && std::ranges::any_of(node.op().params, is_offset));
  }

  /// Whether the results could come to lie in that operand's memory.
  static bool may_update(Node node, std::size_t operand) {
    const OpDef& op = node.op();
    if (op.family == OpFamily::pointwise) return operand == 0 ? !op.in_place_twin.empty() : may_be_masked_scatter(node);
    return !op.is_known() || !op.in_place_twin.empty() || !op.view_twin.empty() || !op.clone_list.empty() ||
           node.is("aten.clone");
  }

  static bool hands_back(Node node, std::size_t operand) {
    return operand == 1 && (!node.op().view_twin.empty() || is_copy_in_place(node) ||
                            (node.is("aten.where.self") && may_be_masked_scatter(node)));
  }

  void add_node(ProgramPoint moment, const StorageAnalysis& storage) {
    auto& [node, vague, makes_views] = steps_[moment];
    bool handed_back = false, addressed = addresses_storage(node);
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const Value result = node.result(i);
      const Reach& own = reach_.get(result);
      handed_back |= own.handed_back;
      addressed |= own.addressed && copies_the_storage(node);
      if (result.aliasing() == Aliasing::fresh) continue;
      if (storage.origin_of(result) == result.id()) vague.add_view(own);
      if (!result.base()) continue;
      makes_views = true;
      Reach& base = reach_[result.base()];
      base.add_view(own);
      base.has_pieces |= is_piece(result);
      // Writing it in place would bring a gradient that `detach` keeps from the input. A bit cast is undone by another.
      const bool stops_gradient =
          !node.op().differentiable && !node.has_role(OpRole::bit_cast) && may_have_gradient(result.dtype());
      base.handed_back |= own.handed_back && !stops_gradient;
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::metadata) continue;
      Reach& operand = reach_[node.operand(i)];
      operand.add_view(vague);
      operand.add_view({is_pure_view(node) ? 0 : moment, node.access(i) == Access::write ? moment : 0,
                        addressed && (i == 0 || !node.op().is_known())});
      operand.handed_back |= (handed_back && may_update(node, i)) || hands_back(node, i);
    }
  }

  const Graph& graph_;
  std::vector<Step> steps_;
  SideTable<NodeId, ProgramPoint> moments_;
  SideTable<ValueId, Reach> reach_;
  std::vector<bool> seen_outputs_;
};

}  // namespace weft::inline v1::detail
