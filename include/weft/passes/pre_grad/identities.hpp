// Drops ops that give back what they are given. Where their copy could be seen, commit keeps them.
#pragma once

#include "weft/detail/passes/helpers/casts.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {
namespace detail {

inline void forward_operand(const Match& match, Rewrite& rw) {
  const Node node = match.root();
  const TensorMeta &from = node.operand(0).meta(), &to = node.result().meta();
  // A copy into other strides may be there for the speed of what follows.
  const bool keeps_strides = !to.layout || same_strides(from, to);
  const bool is_same =
      from.dtype == to.dtype && from.device == to.device && keeps_strides && node.arg("pin_memory") != true;
  if (is_same && !node.effects().any()) rw.replace(node, node.operand(0));
}

}  // namespace detail

namespace passes {

inline Pass remove_identity() {
  // Core ATen spells an idle dropout as a clone.
  const Pattern ops =
      pattern::one_of({"aten.alias", "aten.clone", "aten.dropout", "aten.dropout_", "aten.feature_dropout",
                       "aten.feature_dropout_", "aten.alpha_dropout", "aten.feature_alpha_dropout"});
  return rule_pass("remove_identity", Stage::pre_grad, "drops aliases, idle dropouts and clones that nothing can tell",
                   {{ops, detail::forward_operand}});
}

inline Pass unnecessary_dtype_convert() {
  const Pattern ops = pattern::one_of({detail::cast_ops.begin(), detail::cast_ops.end()});
  return rule_pass("unnecessary_dtype_convert", Stage::freezing, "drops a cast to the dtype that the value has",
                   {{ops, detail::forward_operand}});
}

}  // namespace passes
}  // namespace weft::inline v1
