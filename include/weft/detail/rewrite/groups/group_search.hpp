// Translates a graph for the group planner: the nodes become vertices, and a fusion's keys become integers.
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
  /// If set, all members of a group must lie at most this many steps upstream of one common node.
  std::optional<std::int64_t> max_depth{};
};

/// A vertex that is a candidate for a fusion. `key` is the number of the first vertex that has the same `Key`.
struct KeyedVertex {
  std::uint32_t vertex, key;
};

/// Whether the node hands on the elements of its first operand, or some of them.
inline bool is_view_or_clone(Node node) { return node.op().family == OpFamily::view || node.has_role(OpRole::clone); }

/// Finds the candidates of fusions in one graph, and lines up the planned groups. Vertex i stands for the node that was
/// at position i when this object was made.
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

  /// The dependencies between the vertices, which are computed on first use.
  const Dag& dag() {
    if (!dag_) dag_ = dependencies(nodes_, rewriter_.storage());
    return *dag_;
  }

  /// Returns the candidates of `fusion` in vertex order, leaving out each candidate whose key no other vertex has.
  std::vector<KeyedVertex> keyed_vertices(const Fusion& fusion) {
    Interner<Key> keys;
    std::vector<std::uint32_t> first_vertex;
    std::vector<bool> is_shared(nodes_.size());
    std::vector<KeyedVertex> found;
    for (const std::uint32_t v : movable_vertices()) {
      std::optional<Key> key = key_of(nodes_[v], fusion);
      if (!key) continue;
      const std::uint32_t number = keys.intern(*std::move(key));
      if (number == first_vertex.size()) first_vertex.push_back(v);
      found.push_back({v, first_vertex[number]});
      is_shared[found.back().key] = found.back().key != v;
    }
    std::erase_if(found, [&](KeyedVertex claim) { return !is_shared[claim.key]; });
    return found;
  }

  /// Describes a vertex to the planner. Pointwise ops and copies are `light`, so that grouping them never keeps
  /// products from being grouped.
  Candidate candidate(std::uint32_t vertex, std::uint32_t key) const {
    const Node node = nodes_[vertex];
    return {key, static_cast<std::uint64_t>(std::min(estimated_bytes(node.result()), 0x1p62)),
            node.op().family == OpFamily::pointwise || node.op().family == OpFamily::copy};
  }

  /// Plans the groups of `candidates`, and cuts each into parts that respect the limits of the request that
  /// `request_of` gives for its members. A part may still be smaller than `min_size`, so that the caller can report it
  /// as a near miss, but it has at least two members.
  Result<std::vector<Group>> find_groups(std::span<const Candidate> candidates,
                                         FunctionRef<const FusionRequest&(std::uint32_t)> request_of) {
    WEFT_ASSIGN(const std::vector<Group> planned, plan_groups(dag(), candidates));
    const auto is_returned = [&](std::uint32_t v) { return returned().get(nodes_[v]); };
    std::vector<Group> parts;
    for (const Group& group : planned) {
      const FusionRequest& request = request_of(group[0]);
      for (const Group& near : request.max_depth ? split_by_common_user(dag(), group, *request.max_depth, is_returned)
                                                 : std::vector<Group>{group}) {
        cut_group(near, candidates, {2, request.limits.max_size, request.limits.max_bytes}, parts);
      }
    }
    return parts;
  }

  /// Sorts the members of each group. The groups must be in topological order.
  ///
  /// If the members' operands are pieces of one tensor, or results of one earlier group, the members are put into the
  /// order of those operands. Stacking the operands then gives back the tensor that they came from.
  void line_up(std::vector<Group>& groups) {
    SideTable<ValueId, Position> planned;
    for (Group& group : groups) {
      order_members(group, planned);
      for (std::size_t i = 0; i < group.size(); ++i)
        planned[nodes_[group[i]].result()] = {nodes_[group[0]].result(), static_cast<std::int64_t>(i)};
    }
  }

 private:
  /// Where a value lies among its siblings. `origin` is the tensor from which the value was cut, or the first result of
  /// the group that computes the value. It is null if there is neither.
  struct Position {
    ValueId origin{};
    std::int64_t index = 0;
  };

  /// The vertices that any fusion may take, which are found once for all fusions.
  const std::vector<std::uint32_t>& movable_vertices() {
    if (movable_) return *movable_;
    movable_.emplace();
    for (std::uint32_t v = 0; v < nodes_.size(); ++v) {
      const Node node = nodes_[v];
      if (node.op().is_known() && !node.effects().any() && node.result_count() > 0 && node.result().is_tensor())
        movable_->push_back(v);
    }
    return *movable_;
  }

  /// The fusion's own key for `node`, extended with what the members of every group must share. Returns none if the
  /// node is not a candidate.
  std::optional<Key> key_of(Node node, const Fusion& fusion) {
    std::optional<Key> key = fusion.key(node);
    if (!key || pass_helpers::is_quantized(node)) return std::nullopt;
    const Value result = node.result();
    if (!fusion.mixes_ops) key->add(reinterpret_cast<std::intptr_t>(&node.op()));
    // Constant nodes are kept apart from the others, because a constant member of a mixed group could not be folded.
    const int kind = 8 * static_cast<int>(rewriter_.analyses().module_state().dtype_conversion(result)) +
                     2 * static_cast<int>(rewriter_.tracked(result)) +
                     (rewriter_.constness().is_constant(node) ? 1 : 0);
    key->add(result.dtype()).add(result.meta().device).add(kind);
    for (std::size_t i = 0; rewriter_.contract().mode == Mode::training && i < node.result_count(); ++i)
      key->add(gradient_class(node.result(i)));
    return key;
  }

  /// The part of the key that keeps gradients correct in training.
  ///
  /// A member that got no gradient before fusion gets a gradient of zeros from its group. If those zeros could turn
  /// into NaN further on, the members must feed exactly the same outputs, since a caller may leave any output out of
  /// its loss. Otherwise the members need only agree on whether they get a gradient at all.
  Arg gradient_class(Value value) {
    if (!reach_) {
      reach_ = gradient_reach(rewriter_.graph(), rewriter_.storage());
      risks_nan_ = nan_gradient_risks(rewriter_.graph(), rewriter_.storage());
    }
    const std::uint64_t outputs = reach_->get(value);
    if (!risks_nan_.get(value)) return outputs != 0;
    // Bit 63 stands for all further outputs, so a value that has it gets a key of its own.
    return outputs >> 63 == 0 ? Arg(outputs) : Arg(value);
  }

  /// For each node, whether one of its results is an output of the graph.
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
    const auto passes = [&](Value each) { return !planned.get(each).origin && is_view_or_clone(each.producer()); };
    Value value = walk_back(member.operand(operand), passes);
    if (planned.get(value).origin) return planned.get(value);
    value = before_reshapes(member.operand(operand));
    const std::optional<Piece> piece = rewriter_.pieces().of(value);
    return piece && piece->start.is_constant() ? Position{piece->source, piece->start.constant()} : Position{};
  }

  /// Sorts the members by the positions of one of their operands: the first operand for which all members have distinct
  /// positions. Origins keep the order in which the members first name them. If there is no such operand, the order
  /// stays as it is.
  void order_members(Group& group, const SideTable<ValueId, Position>& planned) {
    constexpr std::size_t operands_tried = 3;
    for (std::size_t operand = 0; operand < operands_tried; ++operand) {
      std::map<ValueId, std::size_t> origins;
      std::vector<std::pair<std::pair<std::size_t, std::int64_t>, std::uint32_t>> places;
      for (const std::uint32_t member : group) {
        const auto [origin, index] = position_of(nodes_[member], operand, planned);
        if (!origin) break;
        places.push_back({{origins.try_emplace(origin, origins.size()).first->second, index}, member});
      }
      std::ranges::sort(places);
      const auto collide = [](const auto& a, const auto& b) { return a.first == b.first; };
      if (places.size() < group.size() || 2 * origins.size() > group.size() ||
          std::ranges::adjacent_find(places, collide) != places.end())
        continue;
      for (std::size_t i = 0; i < group.size(); ++i) group[i] = places[i].second;
      return;
    }
  }

  Rewriter& rewriter_;
  std::vector<Node> nodes_;
  std::optional<Dag> dag_;
  std::optional<std::vector<std::uint32_t>> movable_;
  std::optional<SideTable<ValueId, std::uint64_t>> reach_;
  SideTable<ValueId, bool> risks_nan_;
  std::optional<SideTable<NodeId, bool>> returned_;
};

}  // namespace weft::inline v1::detail
