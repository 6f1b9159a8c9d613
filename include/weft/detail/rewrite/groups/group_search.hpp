// Brings a graph to the planner: its nodes become vertices, and a fusion's keys become numbers.
#pragma once

#include "weft/analysis/dependencies.hpp"
#include "weft/detail/analysis/gradient_tracking.hpp"
#include "weft/detail/rewrite/analyses.hpp"
#include "weft/detail/rewrite/groups/common_users.hpp"
#include "weft/detail/rewrite/groups/planning.hpp"
#include "weft/detail/support/interner.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

/// A fusion, and what its groups must satisfy.
struct FusionRequest {
  Fusion fusion;
  GroupLimits limits{};
  /// If set, members lie within this many steps upstream of one node.
  std::optional<std::int64_t> max_depth{};
};

/// A vertex that a fusion would take, and the first vertex with the same key.
struct Claim {
  std::uint32_t vertex, key;
};

/// Vertex i is the node that stood at position i when the search began.
class GroupSearch {
 public:
  explicit GroupSearch(Rewriter& rewriter) : rewriter_(rewriter), nodes_(rewriter.graph().nodes()) {}

  const std::vector<Node>& nodes() const { return nodes_; }
  std::vector<Node> nodes(std::span<const std::uint32_t> vertices) const {
    std::vector<Node> picked;
    picked.reserve(vertices.size());
    for (const std::uint32_t v : vertices) picked.push_back(nodes_[v]);
    return picked;
  }

  const Dag& dag() {
    if (!dag_) dag_ = dependencies(nodes_, rewriter_.storage());
    return *dag_;
  }

  /// In order, and without those whose key no other vertex has.
  std::vector<Claim> claims(const Fusion& fusion) {
    Interner<Key> keys;
    std::vector<std::uint32_t> first_vertex;
    std::vector<bool> is_shared(nodes_.size());
    std::vector<Claim> found;
    for (std::uint32_t v = 0; v < nodes_.size(); ++v) {
      std::optional<Key> key = key_of(nodes_[v], fusion);
      if (!key) continue;
      const std::uint32_t number = keys.intern(*std::move(key));
      if (number == first_vertex.size()) first_vertex.push_back(v);
      found.push_back({v, first_vertex[number]});
      is_shared[found.back().key] = found.back().key != v;
    }
    std::erase_if(found, [&](Claim claim) { return !is_shared[claim.key]; });
    return found;
  }

  Candidate candidate(std::uint32_t vertex, std::uint32_t key) const {
    const Node node = nodes_[vertex];
    return {key, static_cast<std::uint64_t>(std::min(estimated_bytes(node.result()), 0x1p62)),
            node.op().family == OpFamily::pointwise};
  }

  /// The parts of a planned group that keep the request's limits, bar the least size: a near miss is worth a remark.
  std::vector<Group> cut(const Group& group, std::span<const Candidate> candidates, const FusionRequest& request) {
    const auto is_returned = [&](std::uint32_t v) { return returned().get(nodes_[v]); };
    std::vector<Group> parts;
    for (const Group& near : request.max_depth ? split_by_common_user(dag(), group, *request.max_depth, is_returned)
                                               : std::vector<Group>{group}) {
      cut_group(near, candidates, {2, request.limits.max_size, request.limits.max_bytes}, parts);
    }
    return parts;
  }

  /// Orders each group's members as their operands lie in one tensor, or in an earlier group, so that stacking those
  /// operands gives that tensor back. Then orders the graph, so that each group's members are neighbours.
  void arrange(std::vector<Group>& groups) {
    SideTable<ValueId, Position> planned;
    for (Group& group : groups) {
      order_members(group, planned);
      for (std::size_t i = 0; i < group.size(); ++i)
        planned[nodes_[group[i]].result()] = {nodes_[group[0]].result(), static_cast<std::int64_t>(i)};
    }
    rewriter_.reorder(nodes(order_for_groups(dag(), groups)));
  }

 private:
  struct Position {
    ValueId origin{};
    std::int64_t index = 0;
  };

  std::optional<Key> key_of(Node node, const Fusion& fusion) {
    if (!node.op().is_known() || node.effects().any() || node.result_count() == 0 || !node.result().is_tensor())
      return std::nullopt;
    std::optional<Key> key = fusion.key(node);
    if (!key) return key;
    const Value result = node.result();
    if (!fusion.mixes_ops) key->add(reinterpret_cast<std::intptr_t>(&node.op()));
    // A constant member would stop being foldable.
    const int kind = 8 * static_cast<int>(rewriter_.analyses().module_state().dtype_conversion(result)) +
                     2 * static_cast<int>(rewriter_.tracked(result)) +
                     (rewriter_.constness().is_constant(node) ? 1 : 0);
    key->add(result.dtype()).add(result.meta().device).add(kind);
    if (rewriter_.contract().mode == Mode::training) key->add(gradient_class(result));
    return key;
  }

  /// A member that gets no gradient gets zeros from the group. Where those could become NaN, members must serve the
  /// same outputs, since a caller may leave any out of its loss.
  Arg gradient_class(Value value) {
    if (!reach_) {
      reach_ = gradient_reach(rewriter_.graph(), rewriter_.storage());
      singular_ = singular_values(rewriter_.graph(), rewriter_.storage());
    }
    const std::uint64_t outputs = reach_->get(value);
    if (!singular_.get(value)) return outputs != 0;
    return outputs >> 63 == 0 ? Arg(outputs) : Arg(value);  // The last bit stands for many outputs.
  }

  const SideTable<NodeId, bool>& returned() {
    if (returned_) return *returned_;
    returned_.emplace();
    for (const Output& output : rewriter_.graph().outputs()) {
      if (const Node node = output.value.value_or(Value()).producer()) (*returned_)[node] = true;
    }
    return *returned_;
  }

  Position position_of(Node member, std::size_t operand, const SideTable<ValueId, Position>& planned) {
    if (operand >= member.operand_count()) return {};
    const Value value = before_reshapes(member.operand(operand));
    if (planned.get(value).origin) return planned.get(value);
    const std::optional<Piece> piece = rewriter_.pieces().of(value);
    return piece && piece->start.is_constant() ? Position{piece->source, piece->start.constant()} : Position{};
  }

  /// The first operand that has a place of its own for each member decides.
  void order_members(Group& group, const SideTable<ValueId, Position>& planned) {
    constexpr std::size_t operands_tried = 3;
    for (std::size_t operand = 0; operand < operands_tried; ++operand) {
      const ValueId origin = position_of(nodes_[group[0]], operand, planned).origin;
      std::vector<std::pair<std::int64_t, std::uint32_t>> places;
      for (std::size_t i = 0; origin && i < group.size(); ++i) {
        const Position position = position_of(nodes_[group[i]], operand, planned);
        if (position.origin == origin) places.emplace_back(position.index, group[i]);
      }
      std::ranges::sort(places);
      const auto collide = [](const auto& a, const auto& b) { return a.first == b.first; };
      if (places.size() < group.size() || std::ranges::adjacent_find(places, collide) != places.end()) continue;
      for (std::size_t i = 0; i < group.size(); ++i) group[i] = places[i].second;
      return;
    }
  }

  Rewriter& rewriter_;
  std::vector<Node> nodes_;
  std::optional<Dag> dag_;
  std::optional<SideTable<ValueId, std::uint64_t>> reach_;
  SideTable<ValueId, bool> singular_;
  std::optional<SideTable<NodeId, bool>> returned_;
};

}  // namespace weft::inline v1::detail
