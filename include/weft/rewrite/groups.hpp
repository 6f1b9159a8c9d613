// Horizontal fusion: plan all groups at once, order the graph once, then commit each group as a rewrite.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "weft/analysis/dependencies.hpp"
#include "weft/analysis/gradients.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/rewrite/planner.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1 {

/// All that the members of a group must share: `Key(x.sizes(), x.dtype(), node.arg("eps"))`.
class Key {
 public:
  template <class... Parts>
  explicit Key(const Parts&... parts) {
    (add(parts), ...);
  }

  Key& add(const Arg& arg) {
    args_.push_back(arg);
    return *this;
  }
  Key& add(const Sizes& sizes) {
    sizes_.insert(sizes_.end(), sizes.begin(), sizes.end());
    return add(Arg(sizes.size()));
  }

  bool operator==(const Key&) const = default;
  std::size_t hash() const {
    std::size_t seed = 0;
    for (const Arg& arg : args_) seed = detail::mix(seed, arg.hash());
    for (const Size size : sizes_) seed = detail::mix(seed, size.hash());
    return seed;
  }

 private:
  std::vector<Arg> args_;
  Sizes sizes_;
};

struct Fusion {
  /// None if the node is no candidate. The op, the dtype and device of the first result, and whether autograd tracks
  /// it, are added for every fusion. Only known ops with a tensor result and no effects are offered.
  std::function<std::optional<Key>(Node)> key;
  /// Replaces the results of independent nodes that have one key. They come in graph order.
  std::function<void(std::span<const Node>, Rewrite&)> fuse;
};

/// The operand `name` of each member; null where it is none.
inline Values operands_of(std::span<const Node> members, std::string_view name) {
  Values values;
  for (const Node member : members) values.push_back(member.operand(name));
  return values;
}

namespace detail {

inline std::vector<Candidate> find_candidates(const Rewriter& rewriter, const std::vector<Node>& nodes,
                                              const Fusion& fusion) {
  const auto tracked =
      gradient_tracking(rewriter.graph(), rewriter.storage(), rewriter.contract().mode == Mode::frozen);
  Interner<Key> keys;
  std::vector<Candidate> candidates(nodes.size());
  for (std::size_t v = 0; v < nodes.size(); ++v) {
    const Node node = nodes[v];
    if (!node.op().is_known() || node.effects().any() || node.result_count() == 0 || !node.result().is_tensor())
      continue;
    std::optional<Key> key = fusion.key(node);
    if (!key) continue;
    const Value result = node.result();
    key->add(node.op().name).add(result.dtype()).add(result.meta().device).add(static_cast<int>(tracked.get(result)));
    // A constant member would stop being foldable.
    key->add(rewriter.constness().is_constant(node));
    candidates[v] = {keys.intern(*std::move(key)),
                     static_cast<std::uint64_t>(std::min(estimated_bytes(result), 0x1p62))};
  }
  return candidates;
}

inline std::vector<Node> pick(const std::vector<Node>& nodes, std::span<const std::uint32_t> vertices) {
  std::vector<Node> picked;
  picked.reserve(vertices.size());
  for (const std::uint32_t v : vertices) picked.push_back(nodes[v]);
  return picked;
}

/// Moves nodes back to where `rank` had them, as far as their dependencies let them go.
inline void restore_order(Rewriter& rewriter, const SideTable<NodeId, std::uint32_t>& rank) {
  const std::vector<Node> nodes = rewriter.graph().nodes();
  std::vector<std::uint32_t> ranks;
  ranks.reserve(nodes.size());
  for (const Node node : nodes) ranks.push_back(rank.get(node));
  rewriter.reorder(pick(nodes, stable_topological_order(dependencies(nodes, rewriter.storage()), ranks)));
}

}  // namespace detail

/// A group that is declined leaves no trace, not even in the order of nodes.
inline Status apply_fusion(Rewriter& rewriter, const Fusion& fusion, GroupLimits limits = {}) {
  const std::vector<Node> nodes = rewriter.graph().nodes();
  const std::vector<Candidate> candidates = detail::find_candidates(rewriter, nodes, fusion);
  if (std::ranges::all_of(candidates, [](const Candidate& c) { return c.key == Candidate::no_key; })) return {};

  // Small groups are planned too, so that the near misses can be reported.
  const std::size_t min_size = std::exchange(limits.min_size, 2);
  const Dag dag = dependencies(nodes, rewriter.storage());
  WEFT_ASSIGN(std::vector<Group> groups, plan_groups(dag, candidates, limits));
  std::erase_if(groups, [&](const Group& group) {
    if (group.size() >= min_size) return false;
    rewriter.policy().declined(detail::pick(nodes, group), fmt::format("a group needs at least {} members", min_size));
    return true;
  });
  if (groups.empty()) return {};

  SideTable<NodeId, std::uint32_t> rank;
  for (std::uint32_t v = 0; v < nodes.size(); ++v) rank[nodes[v]] = v;
  rewriter.reorder(detail::pick(nodes, order_for_groups(dag, groups)));
  bool all_fused = true;
  for (const Group& group : groups) {
    std::vector<Node> members = detail::pick(nodes, group);
    std::erase_if(members, [](Node member) { return !member.is_placed(); });
    const std::optional<Edit> edit =
        members.size() < 2 ? std::nullopt : rewriter.attempt(members, [&](Rewrite& rw) { fusion.fuse(members, rw); });
    all_fused = all_fused && edit;
    for (std::size_t i = 0; edit && i < edit->added.size(); ++i) rank[edit->added[i]] = group.back();
  }
  if (!all_fused) detail::restore_order(rewriter, rank);
  return {};
}

}  // namespace weft::inline v1
