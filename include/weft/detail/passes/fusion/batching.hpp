// Turns the batch rules of ops into fusions. The named batching passes differ only in the nodes that they select.
#pragma once

#include "weft/detail/passes/helpers/bundler.hpp"
#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns the key of a call for its op's batch rule: the shape, dtype and device of each tensor operand, and the value
/// of each other argument. Returns none if the op has no rule, or if the rule does not accept the call.
///
/// In type promotion, a tensor of rank 0 has lower priority than a stack of such tensors would have. If its dtype or
/// device differs from another operand's, it must therefore not be stacked. The key then holds the tensor itself, so
/// that all members share it. If the result has rank 0 too, the call is no candidate.
inline std::optional<Key> batch_key(Node node) {
  const BatchRule* rule = batch_rule(node.op());
  if (!rule || (rule->accepts && !rule->accepts(node))) return std::nullopt;
  const Values operands = node.operands();
  // A mask gives way to any other dtype, whatever the ranks are.
  const auto may_promote = [](Value a, Value b) {
    return a.dtype() != b.dtype() && a.dtype() != DType::boolean && b.dtype() != DType::boolean;
  };
  const auto must_be_shared = [&](Value own) {
    return own.rank() == 0 && node.op().family == OpFamily::pointwise &&
           std::ranges::any_of(operands, [&](Value other) {
             return other.is_tensor() && (may_promote(own, other) || other.meta().device != own.meta().device);
           });
  };
  if (node.result().rank() == 0 &&
      std::ranges::any_of(operands, [&](Value own) { return own.is_tensor() && must_be_shared(own); }))
    return std::nullopt;
  Key key;
  // A table's first size may reach the result, if another dimension is the one that is indexed.
  if (!rule->ragged.empty()) key.add(node.result().sizes());
  const std::vector<Arg> args = node.args();
  for (std::size_t p = 0; p < args.size(); ++p) {
    if (!args[p].items().empty()) key.add(args[p].items().size());
    args[p].for_each_leaf([&](const Arg& leaf) {
      const Value operand = leaf.value_or(Value());
      if (!operand || !operand.is_tensor() || must_be_shared(operand)) return static_cast<void>(key.add(leaf));
      const bool is_ragged = node.op().params[p].name == rule->ragged && operand.rank() > 0;
      key.add(is_ragged ? Sizes(operand.sizes().begin() + 1, operand.sizes().end()) : operand.sizes())
          .add(operand.dtype());
      if (operand.meta().device != node.result().meta().device) key.add(operand.meta().device);
    });
  }
  return key;
}

/// Whether nothing uses the results of `node` after the first. A norm's further results are statistics whose dtype
/// varies with the device, so no rule computes them.
inline bool has_one_used_result(Node node) {
  const Values results = node.results();
  return std::all_of(results.begin() + 1, results.end(), [](Value result) { return result.use_count() == 0; });
}

/// f(x_i) = f(bundle(x))[i], by the batch rule of f. Members that share all their operands are computed only once.
inline void fuse_by_rule(std::span<const Node> members, Rewrite& rw, const Target* target) {
  Bundler batch(rw, members, target && target->fuses_pointwise());
  bool are_equal = true;
  for (std::size_t i = 0; are_equal && i < members[0].operand_count(); ++i)
    are_equal = members[0].access(i) == Access::metadata || batch.is_shared(batch.operands(i));
  if (are_equal) {
    for (const Node member : members.subspan(1)) rw.replace(member, members[0].results());
    return;
  }
  const std::vector<Values> results = batch.apply_rule();
  for (std::size_t i = 0; i < members.size() && rw.ok(); ++i) {
    for (std::size_t r = 0; r < members[i].result_count(); ++r) {
      if (r < results.size()) {
        rw.replace(members[i].result(r), results[r][i]);
      } else if (members[i].result(r).use_count() > 0) {
        return rw.decline("{} is used, and the batch rule does not compute it", describe(members[i].result(r)));
      }
    }
  }
}

/// Builds a grouped op for the members and returns true, or returns false if no grouped op fits them or the target.
using GroupedForm = bool (*)(std::span<const Node>, Rewrite&);

/// Returns the fusion that batches the nodes which have a `key`. A grouped op needs no stacks, so `as_grouped`, which
/// may be null, is tried first.
inline Fusion batching(const PassContext& pass, std::function<std::optional<Key>(Node)> key,
                       GroupedForm as_grouped = nullptr) {
  return {std::move(key), [as_grouped, target = pass.target](std::span<const Node> members, Rewrite& rw) {
            if (!as_grouped || !as_grouped(members, rw)) fuse_by_rule(members, rw, target);
          }};
}

}  // namespace weft::inline v1::passes::detail
