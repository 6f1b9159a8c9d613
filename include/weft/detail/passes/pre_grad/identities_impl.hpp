#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/pre_grad/identities.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// f(x) = x, for an op f that keeps the elements, if this call also keeps the dtype, the device and the strides
inline void forward_operand(const Match& match, Rewrite& rw) {
  const Node node = match.root();
  const TensorMeta &from = match["x"].meta(), &to = node.result().meta();
  // A copy that changes the strides is kept, since it may be there to speed up its users.
  const bool keeps_strides = !to.layout || same_strides(from, to);
  const bool is_same =
      from.dtype == to.dtype && from.device == to.device && keeps_strides && node.arg("pin_memory") != true;
  if (is_same && !node.effects().any()) rw.replace(node, match["x"]);
}

}  // namespace detail

WEFT_INLINE Pass remove_identity() {
  // In core ATen, a dropout that drops nothing appears as a clone.
  const Pattern ops =
      pattern::one_of({"aten.alias", "aten.clone", "aten.dropout", "aten.dropout_", "aten.feature_dropout",
                       "aten.feature_dropout_", "aten.alpha_dropout", "aten.feature_alpha_dropout"},
                      {"x"});
  return rule_pass("remove_identity", Stage::pre_grad, "drops aliases, dropouts that drop nothing, and needless clones",
                   {{ops, detail::forward_operand}});
}

WEFT_INLINE Pass unnecessary_dtype_convert() {
  const Pattern ops = pattern::with_role({OpRole::cast, OpRole::cast_like}, {"x"});
  return rule_pass("unnecessary_dtype_convert", Stage::freezing, "drops a cast to the dtype that the value already has",
                   {{ops, detail::forward_operand}});
}

}  // namespace weft::inline v1::passes
