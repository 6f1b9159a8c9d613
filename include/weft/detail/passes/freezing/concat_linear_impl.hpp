#pragma once

#include "weft/detail/passes/freezing/folder.hpp"
#include "weft/detail/passes/fusion/shared_input.hpp"
#include "weft/passes/freezing/concat_linear.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the bytes by which the weights would grow if the constant operands of `members` were joined. An old weight
/// is released only if nothing else reads it.
inline double growth_of_joining(std::span<const Node> members, const Rewrite& rw) {
  ReleasedWeights released(rw.storage());
  double made = 0;
  for (const Node member : members) {
    for (const Value operand : member.operands()) {
      if (!rw.is_constant(operand)) continue;
      made += estimated_bytes(operand);
      released.drop_read(operand);
    }
  }
  return made - released.bytes();
}

/// x · w_iᵀ + b_i = split(linear(x, cat(w), cat(b)))[i], where cat(w) and cat(b) are evaluated and stored as constants
inline Fusion constant_shared_input_fusion(const PassContext& pass) {
  const auto key = [&rewriter = pass.rewriter](Node node) -> std::optional<Key> {
    const std::optional<MatrixProduct> product = matrix_product(node);
    const auto is_fixed = [&](Value value) { return !value || rewriter.constness().is_constant(value); };
    const bool is_frozen = product && is_fixed(product->weight) && is_fixed(product->right) && is_fixed(product->bias);
    return is_frozen ? shared_input_key(node) : std::nullopt;
  };
  const auto fuse = [evaluator = pass.evaluator, shared = std::make_shared<SharedConstants>(),
                     budget = std::make_shared<WeightBudget>(pass.rewriter.graph(), pass.weight_limit.bytes)](
                        std::span<const Node> members, Rewrite& rw) {
    if (const Status fits = evaluator ? budget->spend(growth_of_joining(members, rw)) : Status(); !fits)
      return rw.decline(fits.error());
    Folder folded(rw, evaluator, *shared);
    fuse_shared_input(members, rw, [&](Value joined) { return folded(joined, origin_name(joined) + ".cat"); });
  };
  return {key, fuse, true};
}

}  // namespace detail

WEFT_INLINE Pass concat_linear() {
  Pass made = pass_helpers::fusion_pass_of("concat_linear", Stage::freezing,
                                           "linears that share an input and have constant weights become one",
                                           detail::constant_shared_input_fusion);
  return detail::with_default(std::move(made), "min_fuse_set_size", 2);
}

}  // namespace weft::inline v1::passes
