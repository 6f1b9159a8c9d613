#pragma once

#include "weft/detail/pass/fusion_plan.hpp"
#include "weft/detail/rewrite/groups/fuse_groups.hpp"
#include "weft/ops/fused.hpp"
#include "weft/pass/fusion_pass.hpp"

namespace weft::inline v1 {
namespace detail {

inline std::vector<OptionDef> fusion_options() {
  return {
      {"min_fuse_set_size", 0, "smaller groups stay apart; 0 means 5, or 2 where the cost model decides"},
      {"max_fuse_set_size", 300, "larger groups are cut", 1},
      {"max_fuse_bytes", std::int64_t{1} << 28, "a group is cut where its results would take more memory", 1},
      {"max_fuse_search_depth", -1, "members lie within this many steps upstream of one node; -1 means any", -1},
      {"max_fuse_tensor_size_group_linear", 4096, "the largest dimension in a member of group_linear", 1},
      {"fuse_nodes_with_same_parent", false, "pointwise members read one kind of op, or selects of one tensor"},
      {"fuse_nodes_with_same_users", false, "members are used by the same ops"},
      {"shape_broadcast_batch_linear", false, "batch_linear_post_grad expands each bias to its result's shape"},
      {"require_fbgemm", false, "the pass runs only if the target has a grouped GEMM"},
  };
}

/// False if the node has no parent that it could share.
inline bool add_parents(Key& key, Node node) {
  if (node.op().family != OpFamily::pointwise) return true;
  Values tensors = node.operands();
  std::erase_if(tensors, [](Value operand) { return !operand.is_tensor(); });
  if (tensors.size() == 1) {
    key.add(tensors[0].producer() ? tensors[0].producer().op().name : "");
    return true;
  }
  bool any = false;
  for (const Value operand : tensors) {
    const bool is_selected = operand.producer().has_role(OpRole::select) || operand.producer().has_role(OpRole::unbind);
    key.add(is_selected ? operand.producer().operand(0) : Value());
    any |= is_selected;
  }
  return any;
}

inline void add_users(Key& key, Node node) {
  std::set<std::string_view> names;
  for (const Value result : node.results()) {
    result.for_each_use([&](const Use& use) {
      if (use.access != Access::metadata) names.insert(use.user ? std::string_view(use.user.op().name) : "");
    });
  }
  for (const std::string_view name : names) key.add(std::string(name));
}

/// None if the options rule the pass out.
inline std::optional<FusionRequest> request_for(Fusion fusion, const PassContext& pass) {
  if (pass.option<bool>("require_fbgemm") && !pass.rewriter.can_emit(fused::grouped_linear)) return std::nullopt;
  const bool same_parent = pass.option<bool>("fuse_nodes_with_same_parent");
  const bool same_users = pass.option<bool>("fuse_nodes_with_same_users");
  if (same_parent || same_users) {
    fusion.key = [=, own = fusion.key](Node node) {
      std::optional<Key> key = own(node);
      if (key && same_users) add_users(*key, node);
      return key && same_parent && !add_parents(*key, node) ? std::nullopt : key;
    };
  }
  const auto limit = [&](std::string_view name) { return static_cast<std::size_t>(pass.option<std::int64_t>(name)); };
  const std::size_t least = limit("min_fuse_set_size") > 0 ? limit("min_fuse_set_size") : pass.uses_cost_model ? 2 : 5;
  FusionRequest request{std::move(fusion), {least, limit("max_fuse_set_size"), limit("max_fuse_bytes")}};
  if (const auto depth = pass.option<std::int64_t>("max_fuse_search_depth"); depth >= 0) request.max_depth = depth;
  return request;
}

/// Fuses the advised groups. They are keyed and planned again, since other passes have run in the meantime.
inline Status follow_advice(Rewriter& rewriter, Fusion fusion, FusionPlan& advice) {
  for (const auto& [members, reason] : advice.declined) {
    std::vector<Node> nodes;
    for (const NodeId member : members) nodes.push_back(rewriter.graph()[member]);
    rewriter.policy().declined(nodes, reason);
  }
  if (advice.groups.empty()) return {};
  SideTable<NodeId, std::uint32_t> group_of, place;
  for (std::uint32_t g = 0; g < advice.groups.size(); ++g) {
    for (std::uint32_t i = 0; i < advice.groups[g].size(); ++i) {
      group_of[advice.groups[g][i]] = g + 1;
      place[advice.groups[g][i]] = i;
    }
  }
  fusion.key = [&group_of, own = fusion.key](Node node) {
    std::optional<Key> key = group_of.get(node) > 0 ? own(node) : std::nullopt;
    if (key) key->add(group_of.get(node));
    return key;
  };
  advice.is_being_followed = true;
  const Status status = apply_request(rewriter, {std::move(fusion)}, &place);
  advice.is_being_followed = false;
  return status;
}

}  // namespace detail

WEFT_INLINE Pass fusion_pass(std::string name, Stage stage, std::string description, Fusion fusion) {
  return pass_helpers::fusion_pass_of(std::move(name), stage, std::move(description),
                                      [fusion = std::move(fusion)](const PassContext&) { return fusion; });
}

namespace pass_helpers {

WEFT_INLINE Pass fusion_pass_of(std::string name, Stage stage, std::string description,
                                const std::function<Fusion(const PassContext&)>& make) {
  Pass made{.name = std::move(name),
            .stage = stage,
            .description = std::move(description),
            .options = detail::fusion_options(),
            .may_not_pay = true,
            .hides_private_writes = true};
  made.request = [make](const PassContext& pass) { return detail::request_for(make(pass), pass); };
  made.run = [make](PassContext& pass) -> Status {
    const Fusion fusion = make(pass);
    const std::optional<detail::FusionRequest> request = detail::request_for(fusion, pass);
    if (request)
      return pass.advice ? detail::follow_advice(pass.rewriter, fusion, *pass.advice)
                         : detail::apply_request(pass.rewriter, *request);
    pass.rewriter.policy().declined({}, "require_fbgemm is set, and the target has no grouped GEMM");
    return {};
  };
  return made;
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
