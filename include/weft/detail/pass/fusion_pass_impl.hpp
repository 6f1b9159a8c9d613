#pragma once

#include "weft/detail/rewrite/groups/fuse_groups.hpp"
#include "weft/ops/fused.hpp"
#include "weft/pass/fusion_pass.hpp"

namespace weft::inline v1 {
namespace detail {

/// Returns the options that every fusion pass has.
inline std::vector<OptionDef> fusion_options() {
  return {
      {"min_fuse_set_size", 0, "smaller groups are not fused; 0 means 5, or 2 where the cost model decides"},
      {"max_fuse_set_size", 300, "larger groups are split", 1},
      {"max_fuse_bytes", std::int64_t{1} << 28, "a group is split if its results would take more bytes than this", 1},
      {"max_fuse_search_depth", -1, "members must be within this many steps upstream of one node; -1 means no limit",
       -1},
      {"max_fuse_tensor_size_group_linear", 4096, "the largest dimension that a member of group_linear may have", 1},
      {"fuse_nodes_with_same_parent", false,
       "pointwise members must read results of the same op, or selects of the same tensor"},
      {"fuse_nodes_with_same_users", false, "members must be used by the same ops"},
      {"shape_broadcast_batch_linear", false, "batch_linear_post_grad expands each bias to its result's shape"},
      {"require_fbgemm", false, "the pass runs only if the target has a grouped GEMM"},
  };
}

/// Extends `key` for the option `fuse_nodes_with_same_parent`, which restricts only pointwise nodes. A node with one
/// tensor operand is keyed by the op that produces the operand. Any other node is keyed by the tensors from which its
/// operands are selected or unbound. Returns false if there is no such tensor, so that the node cannot be a member.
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

/// Extends `key` for the option `fuse_nodes_with_same_users`, with the names of the ops that read the node's results.
inline void add_users(Key& key, Node node) {
  std::set<std::string_view> names;
  for (const Value result : node.results()) {
    result.for_each_use([&](const Use& use) {
      if (use.access != Access::metadata) names.insert(use.user ? std::string_view(use.user.op().name) : "");
    });
  }
  for (const std::string_view name : names) key.add(std::string(name));
}

/// Combines `fusion` with the limits and key restrictions that the pass's options set. Returns nothing if
/// `require_fbgemm` is set and the target has no grouped GEMM.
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
  const std::size_t min_size = limit("min_fuse_set_size") > 0 ? limit("min_fuse_set_size")
                               : pass.uses_cost_model         ? 2
                                                              : 5;
  FusionRequest request{std::move(fusion), {min_size, limit("max_fuse_set_size"), limit("max_fuse_bytes")}};
  if (const auto depth = pass.option<std::int64_t>("max_fuse_search_depth"); depth >= 0) request.max_depth = depth;
  return request;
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
    const std::optional<detail::FusionRequest> request = detail::request_for(make(pass), pass);
    if (request) return pass.swept ? Status() : detail::fuse_groups(pass.rewriter, *request);
    pass.rewriter.policy().declined({}, "require_fbgemm is set, and the target has no grouped GEMM");
    return {};
  };
  return made;
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
